# Stores on network filesystems: a real GlusterFS, and stand-ins for what others lack.

check: check-fleet
soak: soak-fleet
# The rows for a distant store use faultfs.
bench: mount-tools

check-fleet: all load-tools
	BUILD='$(abspath $(BUILD))' $(BATS) tests/fleet

soak-fleet: all load-tools
	BUILD='$(abspath $(BUILD))' SOAK=1 TEST_TIMEOUT=1800 $(BATS) --filter '64 clients' tests/fleet

.PHONY: check-fleet soak soak-fleet
