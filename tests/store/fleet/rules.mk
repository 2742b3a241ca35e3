# Stores on network filesystems: a real GlusterFS, rclone over S3, and stand-ins for what others lack.

# An rclone that has `serve s3`: where .ci/run keeps one, or on PATH. S3_CLIENT may name another for
# the mount.
export S3_SERVER ?= $(firstword \
	$(wildcard $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/devmemfs/rclone/bin/rclone) rclone)

check: check-fleet
soak: soak-fleet
# The rows for a distant store use faultfs.
bench: test-tools

check-fleet: load-tools
	@$(RUN_BATS) tests/store/fleet

soak-fleet: load-tools
	@SOAK=1 TEST_TIMEOUT=1800 $(RUN_BATS) tests/store/fleet --filter '64 clients|then in the bucket'

.PHONY: check-fleet soak-fleet
