# A libcuda.so.1 for machines without a GPU: LD_LIBRARY_PATH=$(BUILD)/tests/stand-in selects it.
# stand-in.h describes it.

STAND_IN_CUDA := $(BUILD)/tests/stand-in/libcuda.so.1

# Never sanitized, so that any program can load it.
$(STAND_IN_CUDA): $(wildcard tests/stand-in/*.[ch] engine/backends/cuda/*.h) include/dm/base.h
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(filter-out $(SANITIZER),$(DM_CFLAGS)) -fPIC -fvisibility=hidden \
		-shared -Wl,-soname,$(@F) $(LDFLAGS) $(filter %.c,$^) -o $@

stand-in: $(STAND_IN_CUDA)

.PHONY: stand-in
