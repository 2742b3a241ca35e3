# The engine on its own, with no FUSE and no privilege. One suite by hand:
#
#	make build/tests/unit/unit && CK_RUN_CASE=paging build/tests/unit/unit

UNIT := $(BUILD)/tests/unit/unit

$(UNIT): $(call objects,$(wildcard tests/unit/*.c) tests/backends/faulty.c) $(BUILD)/libengine.a
	$(CC) $(DM_CFLAGS) $(LDFLAGS) -Wl,--wrap=clock_gettime $^ $(DM_LDLIBS) \
		$$($(PKG_CONFIG) --libs check) -o $@

check: check-unit

check-unit: $(UNIT)
	$(UNIT)

.PHONY: check-unit
