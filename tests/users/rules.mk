# What one user can and cannot do to another, with real uids. The file in devices/ runs once for each
# back end. By hand:
#
#	make user-tools && RIG=opencl bats tests/users/devices

USER_RIGS ?= ram cuda-stand-in opencl mapped-file dma-file

user-tools: all mount-tools stand-in

check: check-users

# The back ends run beside the rest, and report after it.
check-users: user-tools
	@export BUILD='$(abspath $(BUILD))'; status=0; \
	(for rig in $(USER_RIGS); do \
		RIG=$$rig BATS_TEST_NAME_PREFIX="$$rig: " $(BATS) tests/users/devices || status=1; \
	done; exit $$status) >$(BUILD)/tests/users.tap 2>&1 & \
	$(BATS) tests/users || status=1; \
	wait $$! || status=1; \
	cat $(BUILD)/tests/users.tap; \
	exit $$status

.PHONY: user-tools check-users
