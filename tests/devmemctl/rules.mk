# devmemctl, on real mounts and on a pseudo-terminal.

check: check-devmemctl

check-devmemctl: all mount-tools stand-in
	BUILD='$(abspath $(BUILD))' $(BATS) tests/devmemctl

.PHONY: check-devmemctl
