# Input: the parsers under mutation, files as people save them, and limits. `make soak-input` runs
# each parser under libFuzzer, ASan and UBSan for FUZZ_SECONDS, and SEED=N varies both. An input
# that broke a property is left in $(BUILD)/libfuzzer/, and is run again by:
#
#	FUZZ_TARGET=ini build/libfuzzer/tests/promises/input/libfuzzer FILE

FUZZ_CC ?= clang
FUZZ_SECONDS ?= 60

FUZZ_BUILD := $(BUILD)/tests/promises/input
FUZZ_DRIVERS := tests/promises/input/fuzz/mutate.c tests/promises/input/fuzz/libfuzzer.c
FUZZ_SOURCES := $(filter-out $(FUZZ_DRIVERS),$(wildcard tests/promises/input/fuzz/*.c)) \
	$(filter fs/config/% fs/control/% fs/library/%,$(FS_SOURCES))

$(FUZZ_BUILD)/mutate $(FUZZ_BUILD)/libfuzzer: $(FUZZ_BUILD)/%: $(FUZZ_BUILD)/fuzz/%.o \
		$(call objects,$(FUZZ_SOURCES)) $(BUILD)/libengine.a
	$(CC) $(DM_CFLAGS) $(LDFLAGS) $^ $(DM_LDLIBS) -o $@

input-tools: test-tools $(FUZZ_BUILD)/mutate

libfuzzer:
	$(MAKE) BUILD=$(BUILD)/libfuzzer CC=$(FUZZ_CC) SANITIZE=fuzzer,address,undefined \
		CFLAGS='-O1 -g -fno-sanitize-recover=all' $(BUILD)/libfuzzer/tests/promises/input/libfuzzer

check: check-input
soak: soak-input

check-input: input-tools
	@$(RUN_BATS) tests/promises/input

soak-input: input-tools libfuzzer
	@SOAK=1 FUZZ_SECONDS=$(FUZZ_SECONDS) $(RUN_BATS) tests/promises/input

.PHONY: input-tools libfuzzer check-input soak-input
