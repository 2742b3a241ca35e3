# Starting and stopping the daemon, and its options.

OLD_KERNEL_STAND_IN := $(BUILD)/tests/daemon/old-kernel.so

$(OLD_KERNEL_STAND_IN): tests/daemon/tools/old-kernel.c
	@mkdir -p $(@D)
	$(TOOL_CC) -shared -fPIC $< -o $@

test-tools: $(OLD_KERNEL_STAND_IN)

check: check-daemon

check-daemon: test-tools
	@$(RUN_BATS) tests/daemon

.PHONY: check-daemon
