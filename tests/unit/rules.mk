# The engine on its own, with no FUSE and no privilege. One suite by hand:
#
#	make build/tests/unit/unit && CK_RUN_CASE=cache build/tests/unit/unit

UNIT := $(BUILD)/tests/unit/unit

$(UNIT): $(call objects,$(wildcard tests/unit/*.c) tests/memory/backends/faulty.c) \
		$(BUILD)/libengine.a
	$(LINK_CHECK) -Wl,--wrap=clock_gettime

check: check-unit

check-unit: $(UNIT)
	$(UNIT)

.PHONY: check-unit

# The unit tests and the quick races, in a build that asserts the lock order.
check: check-lock-order

check-lock-order:
	@$(MAKE) -s BUILD=$(BUILD)/debug DEBUG=1 CFLAGS='-O0 -g' check-unit check-load \
		LOAD_TESTS='tests/promises/load/race.bats tests/promises/load/tiers.bats'

.PHONY: check-lock-order
