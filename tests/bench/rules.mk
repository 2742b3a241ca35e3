# make bench [ROWS='direct/* store/commit'] [BENCH_FLAGS='--size 256 --rounds 3']

PYTHON ?= python3

BENCH_TOOLS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/bench/*.c))

# Never sanitized, and always optimized: they are the instruments.
$(BENCH_TOOLS): $(BUILD)/%: %.c include/dm/base.h
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(filter-out $(SANITIZER),$(DM_CFLAGS)) -O2 $(LDFLAGS) $< -o $@

bench: all $(BENCH_TOOLS)
	@set -f; BUILD='$(abspath $(BUILD))' FRAMEWORK_PYTHON='$(FRAMEWORK_PYTHON)' \
		$(PYTHON) -B tests/bench/bench.py $(BENCH_FLAGS) $(ROWS)
