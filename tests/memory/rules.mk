# How devices share memory with the rest of the machine, and what happens when they lose it.

CGROUP_TEST := $(BUILD)/tests/memory/cgroups

$(CGROUP_TEST): $(CGROUP_TEST).o $(BUILD)/libengine.a
	$(CC) $(DM_CFLAGS) $(LDFLAGS) $^ $(DM_LDLIBS) $$($(PKG_CONFIG) --libs check) -o $@

check: check-memory

check-memory: all mount-tools stand-in $(CGROUP_TEST)
	@export BUILD='$(abspath $(BUILD))'; status=0; \
	$(CGROUP_TEST) || status=1; \
	$(BATS) tests/memory || status=1; \
	exit $$status

.PHONY: check-memory
