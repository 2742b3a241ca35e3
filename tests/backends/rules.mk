# The back ends: one conformance suite over all of them, then real mounts. By hand:
#
#	make backend-tools && build/tests/backends/conformance dma-loop
#	make backend-tools && RIG=opencl bats tests/backends/mounts

RIGS ?= cuda-gpu cuda-stand-in opencl mapped-file dma-loop

CONFORMANCE := $(BUILD)/tests/backends/conformance

$(CONFORMANCE): $(call objects,$(wildcard tests/backends/*.c)) $(BUILD)/libengine.a
	$(CC) $(DM_CFLAGS) $(LDFLAGS) $^ $(DM_LDLIBS) $$($(PKG_CONFIG) --libs check) -o $@

backend-tools: $(CONFORMANCE) stand-in mount-tools

check: check-backends

check-backends: backend-tools
	@export BUILD='$(abspath $(BUILD))'; status=0; \
	$(CONFORMANCE) || status=1; \
	CC='$(CC)' $(BATS) tests/backends || status=1; \
	for rig in $(RIGS); do \
		RIG=$$rig BATS_TEST_NAME_PREFIX="$$rig: " $(BATS) tests/backends/mounts || status=1; \
	done; \
	exit $$status

.PHONY: backend-tools check-backends

$(BUILD)/tests/backends/opencl-loop: $(BUILD)/tests/backends/tools/opencl-loop.o $(BUILD)/libengine.a
	$(CC) $(DM_CFLAGS) $(LDFLAGS) $^ $(DM_LDLIBS) -o $@

bench: $(BUILD)/tests/backends/opencl-loop
