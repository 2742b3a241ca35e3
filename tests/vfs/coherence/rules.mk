# The kernel's page cache, the device and the store agree.

$(BUILD)/tests/vfs/coherence/race: $(wildcard tests/vfs/coherence/race/*.[ch]) \
		$(addprefix tests/promises/load/race/,race.h kit.c attachment.c) \
		engine/memory/cuda/libcuda.c include/dm/base.h include/devmemfs.h \
		tests/common/random.h $(BUILD)/libdevmemfs.so
	@mkdir -p $(@D)
	$(TOOL_CC) $(filter %.c,$^) -L$(BUILD) -ldevmemfs -ldl $(DM_LDLIBS) \
		-Wl,-rpath,'$$ORIGIN/../../..' -o $@

coherence-tools: test-tools $(BUILD)/tests/vfs/coherence/race

check: check-coherence
soak: soak-coherence

check-coherence: coherence-tools
	@$(RUN_BATS) tests/vfs/coherence

soak-coherence: coherence-tools
	@SOAK=1 $(RUN_BATS) tests/vfs/coherence

.PHONY: coherence-tools check-coherence soak-coherence
