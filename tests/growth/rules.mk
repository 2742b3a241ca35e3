# Many files, links and regions, and a huge sparse file, with few descriptors. `make soak` runs them
# at full size and at a tenth of it, and compares the daemon's processor time.

check: check-growth
soak: soak-growth

check-growth: region-tools
	BUILD='$(abspath $(BUILD))' $(BATS) --filter-tags '!soak' tests/growth

soak-growth: region-tools
	BUILD='$(abspath $(BUILD))' SOAK=1 $(BATS) tests/growth

.PHONY: check-growth soak soak-growth
