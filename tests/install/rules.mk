# Tests of `make install`, the mount helpers and quickstart. One file by hand:
#
#	make all mount-tools && tests/install/sandbox bats tests/install/umount.bats

check: check-install

check-install: all mount-tools
	@BUILD='$(abspath $(BUILD))' tests/install/sandbox $(BATS) tests/install

.PHONY: check-install
