# Libraries that stand in for GPU drivers. LD_LIBRARY_PATH=$(BUILD)/tests/stand-in selects the one
# for CUDA, which stand-in.h describes.

STAND_IN_CUDA := $(BUILD)/tests/stand-in/libcuda.so.1
STAND_IN_OPENCL := $(BUILD)/tests/stand-in/opencl/libOpenCL.so.1

$(STAND_IN_CUDA): $(wildcard tests/common/stand-in/*.[ch] engine/memory/cuda/*.h)
$(STAND_IN_CUDA): STAND_IN_FLAGS := -fvisibility=hidden
$(STAND_IN_OPENCL): $(wildcard tests/common/stand-in/opencl/*.c) engine/memory/opencl/libopencl.h

# Never sanitized, so that any program can load them.
$(STAND_IN_CUDA) $(STAND_IN_OPENCL): include/dm/base.h
	@mkdir -p $(@D)
	$(TOOL_CC) $(STAND_IN_FLAGS) -fPIC -shared -Wl,-soname,$(@F) $(filter %.c,$^) -o $@

stand-in: $(STAND_IN_CUDA) $(STAND_IN_OPENCL)

.PHONY: stand-in
