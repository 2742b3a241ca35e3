# Banks, ports and profiles on real mounts, and the address allocator on its own.

ADDRESS_TEST := $(BUILD)/tests/memory/banks/addresses

$(ADDRESS_TEST): $(ADDRESS_TEST).o $(BUILD)/libengine.a
	$(LINK_CHECK)

check: check-banks

check-banks: test-tools $(ADDRESS_TEST)
	@$(call then_bats,$(ADDRESS_TEST),tests/memory/banks)

.PHONY: check-banks
