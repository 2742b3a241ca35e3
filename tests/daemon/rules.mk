# Starting and stopping the daemon, and its options.

check: check-daemon

check-daemon: test-tools
	@$(RUN_BATS) tests/daemon

.PHONY: check-daemon
