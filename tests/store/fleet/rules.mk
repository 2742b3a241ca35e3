# Stores on network filesystems: a real GlusterFS, and stand-ins for what others lack.

check: check-fleet
soak: soak-fleet
# The rows for a distant store use faultfs.
bench: test-tools

check-fleet: load-tools
	@$(RUN_BATS) tests/store/fleet

soak-fleet: load-tools
	@SOAK=1 TEST_TIMEOUT=1800 $(RUN_BATS) tests/store/fleet --filter '64 clients'

.PHONY: check-fleet soak-fleet
