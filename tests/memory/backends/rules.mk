# The back ends: one conformance suite over all of them, then real mounts. One back end by hand:
#
#	make backend-tools && build/tests/memory/backends/conformance dma-loop

CONFORMANCE := $(BUILD)/tests/memory/backends/conformance

$(CONFORMANCE): $(call objects,$(wildcard tests/memory/backends/*.c)) $(BUILD)/libengine.a
	$(LINK_CHECK)

backend-tools: $(CONFORMANCE) test-tools

check: check-backends

check-backends: backend-tools
	@$(call then_bats,$(CONFORMANCE),tests/memory/backends)

$(BUILD)/tests/memory/backends/opencl-loop: $(BUILD)/tests/memory/backends/tools/opencl-loop.o \
		$(BUILD)/libengine.a
	$(CC) $(DM_CFLAGS) $(LDFLAGS) $^ $(DM_LDLIBS) -o $@

bench: $(BUILD)/tests/memory/backends/opencl-loop

.PHONY: backend-tools check-backends
