# Names, files and mappings, as programs meet them.

check: check-vfs

check-vfs: test-tools
	@$(RUN_BATS) tests/vfs

.PHONY: check-vfs
