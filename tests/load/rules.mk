# Heavy load, for each `access` and the stand-in CUDA driver, with and without a store. helpers.bash
# has the variables that shape a run. One file by hand:
#
#	make load-tools && SOAK=1 ACCESS=copy STORED=1 bats tests/load/race.bats

LOAD_ACCESSES ?= direct copy cached cuda
LOAD_TESTS ?= tests/load

# Never sanitized: it is the daemon's surroundings, not what is under test.
$(BUILD)/tests/load/race: $(wildcard tests/load/race/*.[ch]) engine/memory/cuda/libcuda.c \
		include/dm/base.h include/devmemfs.h $(BUILD)/libdevmemfs.so
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(filter-out $(SANITIZER),$(DM_CFLAGS)) $(LDFLAGS) $(filter %.c,$^) \
		-L$(BUILD) -ldevmemfs -ldl -Wl,-rpath,'$$ORIGIN/../..' -o $@

load-tools: mount-tools stand-in $(BUILD)/tests/load/race

run_load = export BUILD='$(abspath $(BUILD))'; status=0; \
	$(BATS) tests/load/once || status=1; \
	for ACCESS in $(LOAD_ACCESSES); do \
		for STORED in '' 1; do \
			export ACCESS STORED; \
			BATS_TEST_NAME_PREFIX="$$ACCESS$${STORED:+, with a store}: " \
				$(BATS) $(1) $(LOAD_TESTS) || status=1; \
		done; \
	done; \
	exit $$status

check: check-load
soak: soak-load soak-sanitized

check-load: load-tools
	@$(call run_load,--filter-tags '!soak')

soak-load: load-tools
	@export SOAK=1; $(call run_load)

# A share of the long runs, with daemons that are built for it. Any report fails its test.
soak-sanitized: soak-asan soak-tsan

soak-asan: SANITIZERS := address,undefined
soak-tsan: SANITIZERS := thread
soak-asan soak-tsan: soak-%:
	$(MAKE) soak-load BUILD=$(BUILD)/$* SANITIZE=$(SANITIZERS) SHARE=$(or $(SHARE),5)

.PHONY: load-tools check-load soak soak-load soak-sanitized soak-asan soak-tsan
