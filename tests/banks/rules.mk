# Banks, ports and profiles on real mounts, and the address allocator on its own. The files in
# rigs/ run once for each kind of memory. One file by hand:
#
#	make bank-tools && RIG=dma bats tests/banks/rigs

BANK_RIGS ?= emulated dma mapped cuda

ADDRESS_TEST := $(BUILD)/tests/banks/addresses

$(ADDRESS_TEST): $(ADDRESS_TEST).o $(BUILD)/libengine.a
	$(CC) $(DM_CFLAGS) $(LDFLAGS) $^ $(DM_LDLIBS) $$($(PKG_CONFIG) --libs check) -o $@

bank-tools: $(ADDRESS_TEST) client-tools

check: check-banks

check-banks: bank-tools
	@export BUILD='$(abspath $(BUILD))'; status=0; \
	$(ADDRESS_TEST) || status=1; \
	$(BATS) tests/banks || status=1; \
	for rig in $(BANK_RIGS); do \
		RIG=$$rig BATS_TEST_NAME_PREFIX="$$rig: " $(BATS) tests/banks/rigs || status=1; \
	done; \
	exit $$status

.PHONY: bank-tools check-banks
