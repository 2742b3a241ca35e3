# How devices share memory with the rest of the machine, and what happens when they lose it.

CGROUP_TEST := $(BUILD)/tests/memory/cgroups

$(CGROUP_TEST): $(CGROUP_TEST).o $(BUILD)/libengine.a
	$(LINK_CHECK)

check: check-memory

check-memory: test-tools $(CGROUP_TEST)
	@$(call then_bats,$(CGROUP_TEST),tests/memory)

.PHONY: check-memory
