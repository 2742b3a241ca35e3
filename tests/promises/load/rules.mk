# Heavy load. helpers.bash has the variables that shape a run.

LOAD_TESTS ?= tests/promises/load

$(BUILD)/tests/promises/load/race: $(wildcard tests/promises/load/race/*.[ch]) \
		engine/memory/cuda/libcuda.c include/dm/base.h include/devmemfs.h \
		tests/common/random.h $(BUILD)/libdevmemfs.so
	@mkdir -p $(@D)
	$(TOOL_CC) $(filter %.c,$^) -L$(BUILD) -ldevmemfs -ldl -Wl,-rpath,'$$ORIGIN/../../..' -o $@

load-tools: test-tools $(BUILD)/tests/promises/load/race

check: check-load
soak: soak-load soak-sanitized

check-load: load-tools
	@$(RUN_BATS) $(LOAD_TESTS)

soak-load: load-tools
	@SOAK=1 $(RUN_BATS) $(LOAD_TESTS)

# A share of the long runs, with daemons that are built for it. Any report fails its test.
soak-sanitized: soak-asan soak-tsan

soak-asan: SANITIZERS := address,undefined
soak-tsan: SANITIZERS := thread
soak-asan soak-tsan: soak-%:
	$(MAKE) soak-load BUILD=$(BUILD)/$* SANITIZE=$(SANITIZERS) SHARE=$(or $(SHARE),5)

.PHONY: load-tools check-load soak-load soak-sanitized soak-asan soak-tsan
