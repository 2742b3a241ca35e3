# Input: the parsers under mutation, files as people save them, and limits. `make soak-input` runs
# each parser under libFuzzer, ASan and UBSan for FUZZ_SECONDS, and SEED=N varies both. An input
# that broke a property is left in $(BUILD)/libfuzzer/, and is run again by:
#
#	FUZZ_TARGET=ini build/libfuzzer/tests/input/libfuzzer FILE

FUZZ_CC ?= clang
FUZZ_SECONDS ?= 60

FUZZ_DRIVERS := tests/input/fuzz/mutate.c tests/input/fuzz/libfuzzer.c
FUZZ_SOURCES := $(filter-out $(FUZZ_DRIVERS),$(wildcard tests/input/fuzz/*.c)) \
	$(filter fs/config/% fs/control/% fs/library/%,$(FS_SOURCES))

$(patsubst tests/input/fuzz/%.c,$(BUILD)/tests/input/%,$(FUZZ_DRIVERS)): $(BUILD)/tests/input/%: \
		$(BUILD)/tests/input/fuzz/%.o $(call objects,$(FUZZ_SOURCES)) $(BUILD)/libengine.a
	$(CC) $(DM_CFLAGS) $(LDFLAGS) $^ $(DM_LDLIBS) -o $@

input-tools: mount-tools $(BUILD)/libdevmemfs.so $(BUILD)/tests/input/mutate

libfuzzer:
	$(MAKE) BUILD=$(BUILD)/libfuzzer CC=$(FUZZ_CC) SANITIZE=fuzzer,address,undefined \
		CFLAGS='-O1 -g -fno-sanitize-recover=all' $(BUILD)/libfuzzer/tests/input/libfuzzer

check: check-input
soak: soak-input

check-input: input-tools
	BUILD='$(abspath $(BUILD))' $(BATS) tests/input

soak-input: input-tools libfuzzer
	BUILD='$(abspath $(BUILD))' SOAK=1 FUZZ_SECONDS=$(FUZZ_SECONDS) $(BATS) tests/input

.PHONY: input-tools libfuzzer check-input soak-input
