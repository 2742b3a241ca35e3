# devmemctl, on real mounts and on a pseudo-terminal.

check: check-devmemctl

check-devmemctl: test-tools
	@$(RUN_BATS) tests/devmemctl

.PHONY: check-devmemctl
