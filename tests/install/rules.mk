# Tests of `make install`, the packages, the helpers, the man pages and quickstart.
# One file by hand:
#
#	make all mount-tools && tests/install/sandbox bats tests/install/umount.bats

check: check-install

check-install: all mount-tools
	@BUILD='$(abspath $(BUILD))' tests/install/sandbox $(BATS) tests/install

soak: soak-install

soak-install: all mount-tools
	@BUILD='$(abspath $(BUILD))' SOAK=1 tests/install/sandbox $(BATS) tests/install/packages.bats

.PHONY: check-install soak-install
