# The store: its files, their checksums, and changes from outside.

check: check-store

check-store: test-tools
	@$(RUN_BATS) tests/store

soak: soak-tiers

soak-tiers: test-tools
	@SOAK=1 TEST_TIMEOUT=1800 $(RUN_BATS) tests/store/tiers.bats

.PHONY: check-store soak-tiers
