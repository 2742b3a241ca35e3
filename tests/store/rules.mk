# The store: its files, their checksums, and changes from outside.

check: check-store

check-store: test-tools
	@$(RUN_BATS) tests/store

.PHONY: check-store
