# The released version's own tests, taken from git, against today's programs: see run.py. Those that
# no longer hold are listed in exceptions.txt. Some files by hand:
#
#	make check-released RELEASED_TESTS='mount/store.bats regions/access/*'

run_released = BUILD='$(abspath $(BUILD))' CC='$(CC)' tests/common/apart $(PYTHON) -B tests/released/run.py \
	--framework-python='$(FRAMEWORK_PYTHON)'

check: check-released-quick
soak: check-released

check-released-quick: all
	@$(run_released) --quick

check-released: all
	@set -f; $(run_released) $(RELEASED_TESTS)

.PHONY: check-released-quick check-released
