# Stores on network filesystems: a real GlusterFS, and stand-ins for what others lack.

check: check-fleet
# The rows for a distant store use faultfs.
bench: mount-tools

check-fleet: all mount-tools
	BUILD='$(abspath $(BUILD))' $(BATS) tests/fleet

.PHONY: check-fleet
