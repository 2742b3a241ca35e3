# make bench [ROWS='direct/* store/commit'] [BENCH_FLAGS='--size 256 --rounds 3']

PYTHON ?= python3

# Never sanitized, and always optimized: it is the instrument.
$(BUILD)/tests/bench/timed: tests/bench/timed.c include/dm/base.h
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(filter-out $(SANITIZER),$(DM_CFLAGS)) -O2 $(LDFLAGS) $< -o $@

bench: all $(BUILD)/tests/bench/timed
	@set -f; BUILD='$(abspath $(BUILD))' $(PYTHON) -B tests/bench/bench.py $(BENCH_FLAGS) $(ROWS)
