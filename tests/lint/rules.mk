# `make lint` checks every file that git tracks or would track. `make -k lint` goes on after a
# finding, and `make lint FILES='a.c b.sh'` looks at those files alone.

SHELLCHECK ?= shellcheck --external-sources --source-path=SCRIPTDIR
RUFF ?= ruff
MYPY ?= mypy
LINT_JOBS ?= $(shell nproc)

# A directory whose C files need more flags than the daemon's adds them here.
LINT_CPPFLAGS +=

lint_files = $(wildcard $(or $(FILES),$(shell git ls-files --cached --others --exclude-standard)))

# The files that match the patterns $(1), or whose #! line matches the expression $(2).
lint_scripts = $(sort $(filter $(1),$(lint_files)) $(shell \
	awk '/^$(shebang).*$(2)/ { print FILENAME } { nextfile }' $(lint_files) </dev/null))
shebang := \#!

lint_shell = $(call lint_scripts,%.sh %.bash %.bats,[\/ ](sh|bash|bats)( |$$))
lint_python = $(call lint_scripts,%.py,python)

# Runs the command $(1) on the files $(2), if there are any: $(3) at a time, on every core.
lint_each = @echo '$(1): $(words $(2)) files'; \
	echo $(2) | xargs -r -P $(LINT_JOBS) -n $(or $(3),1000) $(1)

lint: lint-format lint-tidy lint-werror lint-layers lint-shell lint-bats lint-python lint-types \
	lint-inline-python

lint-format:
	$(call lint_each,clang-format --dry-run --Werror,$(filter %.c %.h,$(lint_files)))

lint-tidy:
	@echo 'clang-tidy: $(words $(filter %.c,$(lint_files))) files'
	@printf '%s\n' $(filter %.c,$(lint_files)) | xargs -P $(LINT_JOBS) -I{} \
		clang-tidy --quiet {} -- -fno-caret-diagnostics $(DM_CPPFLAGS) $(LINT_CPPFLAGS) \
		$(filter -std=% -W%,$(DM_CFLAGS))

lint-werror:
	@echo '$(CC) -Werror'
	@$(MAKE) -s BUILD=$(BUILD)/werror CFLAGS='$(CFLAGS) -g0 -Werror' all

lint-layers: $(call objects,$(ENGINE_SOURCES))
	@echo 'layers: $(words $^) files'
	@tests/lint/layers.py $(BUILD)/engine $^

lint-shell:
	$(call lint_each,$(SHELLCHECK),$(filter-out %.bats,$(lint_shell)),4)

# shellcheck takes each bats test for a subshell that loses its variables by mistake.
lint-bats:
	$(call lint_each,$(SHELLCHECK) -e SC2030 -e SC2031,$(filter %.bats,$(lint_shell)),4)

lint-python:
	$(call lint_each,$(RUFF) check --quiet,$(lint_python))
	$(call lint_each,$(RUFF) format --diff --quiet,$(lint_python))

lint-inline-python:
	$(call lint_each,awk -f tests/lint/inline-python.awk,$(lint_shell))

lint-types:
	$(call lint_each,$(MYPY) --scripts-are-modules,$(filter-out tests/%,$(lint_python)))

.PHONY: lint lint-format lint-tidy lint-werror lint-layers lint-shell lint-bats lint-python \
	lint-types lint-inline-python
