# The cache over a store: paging, eviction, pins and write-back.

check: check-cache

check-cache: test-tools
	@$(RUN_BATS) tests/cache

.PHONY: check-cache
