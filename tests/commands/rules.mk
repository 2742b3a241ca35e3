# The command language, the verbs, jobs and the control files.

check: check-commands

check-commands: test-tools
	@$(RUN_BATS) tests/commands

.PHONY: check-commands
