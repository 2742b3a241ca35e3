# The kernel's page cache, the device and the store agree. The files here run for each `access`, with
# and without a store, and those in once/ run once. One file by hand:
#
#	make coherence-tools && ACCESS=copy STORED=1 bats tests/coherence/race.bats

# Never sanitized: it is the daemon's surroundings, not what is under test.
$(BUILD)/tests/coherence/race: $(wildcard tests/coherence/race/*.[ch]) \
		$(addprefix tests/load/race/,race.h kit.c attachment.c) \
		engine/memory/cuda/libcuda.c include/dm/base.h include/devmemfs.h \
		$(BUILD)/libdevmemfs.so
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(filter-out $(SANITIZER),$(DM_CFLAGS)) $(LDFLAGS) $(filter %.c,$^) \
		-L$(BUILD) -ldevmemfs -ldl $(DM_LDLIBS) -Wl,-rpath,'$$ORIGIN/../..' -o $@

coherence-tools: all mount-tools $(BUILD)/tests/coherence/race

run_coherence = export BUILD='$(abspath $(BUILD))'; status=0; \
	$(if $(wildcard tests/coherence/once/*.bats),$(BATS) $(1) tests/coherence/once || status=1;) \
	for ACCESS in $(if $(wildcard tests/coherence/*.bats),$(ACCESSES)); do \
		for STORED in '' 1; do \
			export ACCESS STORED; \
			BATS_TEST_NAME_PREFIX="$$ACCESS$${STORED:+, with a store}: " \
				$(BATS) $(1) tests/coherence || status=1; \
		done; \
	done; \
	exit $$status

check: check-coherence
soak: soak-coherence

check-coherence: coherence-tools
	@$(call run_coherence,--filter-tags '!soak')

soak-coherence: coherence-tools
	@export SOAK=1; $(call run_coherence)

.PHONY: coherence-tools check-coherence soak-coherence
