# Tests on real mounts. The files here run once, those in access/ once for each `access`, and
# those in posix/ for each `access` with and without a store. One file by hand:
#
#	make mount-tools && ACCESS=copy STORED=1 bats tests/mount/posix/names.bats

ACCESSES ?= direct copy cached

MOUNT_TOOLS := $(patsubst tests/mount/tools/%.c,$(BUILD)/tests/mount/%, \
	$(wildcard tests/mount/tools/*.c))

# Never sanitized: they are the daemon's surroundings, not what is under test.
$(MOUNT_TOOLS): $(BUILD)/tests/mount/%: tests/mount/tools/%.c include/dm/base.h
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(filter-out $(SANITIZER),$(DM_CFLAGS)) $(LDFLAGS) $< $(DM_LDLIBS) -o $@

mount-tools: $(BUILD)/devmemfs $(MOUNT_TOOLS)

check: check-mount

check-mount: mount-tools
	@export BUILD='$(abspath $(BUILD))'; status=0; \
	$(BATS) tests/mount || status=1; \
	for access in $(ACCESSES); do \
		export ACCESS=$$access; \
		BATS_TEST_NAME_PREFIX="$$access: " \
			$(BATS) tests/mount/access tests/mount/posix || status=1; \
		BATS_TEST_NAME_PREFIX="$$access, with a store: " STORED=1 \
			$(BATS) tests/mount/posix || status=1; \
	done; \
	exit $$status

.PHONY: mount-tools check-mount
