# Tests of `make install`, the packages, the helpers, the man pages and quickstart.
# One file by hand:
#
#	make test-tools && tests/install/sandbox bats tests/install/umount.bats

run_sandboxed = BUILD='$(abspath $(BUILD))' tests/install/sandbox tests/common/run

check: check-install

check-install: test-tools
	@$(run_sandboxed) tests/install

soak: soak-install

soak-install: test-tools
	@SOAK=1 $(run_sandboxed) tests/install/packages.bats

.PHONY: check-install soak-install
