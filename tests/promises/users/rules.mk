# What one user can and cannot do to another, with real uids.

check: check-users

check-users: test-tools
	@$(RUN_BATS) tests/promises/users

.PHONY: check-users
