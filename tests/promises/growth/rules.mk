# Many files, links and regions, and a huge sparse file, with few descriptors. `make soak` runs them
# at full size and at a tenth of it, and compares the daemon's processor time.

check: check-growth
soak: soak-growth

check-growth: region-tools
	@$(RUN_BATS) tests/promises/growth

soak-growth: region-tools
	@SOAK=1 $(RUN_BATS) tests/promises/growth

.PHONY: check-growth soak-growth
