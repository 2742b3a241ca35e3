# What the suites share. One file by hand, in each of its variants or in one:
#
#	make test-tools && tests/common/run tests/vfs/names.bats
#	ACCESS=copy STORED=1 tests/common/run tests/vfs/names.bats --filter rename

RUN_BATS = BUILD='$(abspath $(BUILD))' CC='$(CC)' tests/common/run

# For the daemon's surroundings, which are not under test, and so are never sanitized.
TOOL_CC = $(CC) $(DM_CPPFLAGS) $(filter-out $(SANITIZER),$(DM_CFLAGS)) $(LDFLAGS)
LINK_CHECK = $(CC) $(DM_CFLAGS) $(LDFLAGS) $^ $(DM_LDLIBS) $$($(PKG_CONFIG) --libs check) -o $@

# $(call then_bats,PROGRAM,DIRECTORY): runs the directory's .bats files even if the program fails.
then_bats = $(1); status=$$?; $(RUN_BATS) $(2) && exit $$status

COMMON_TOOLS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/common/*.c))

$(COMMON_TOOLS): $(BUILD)/%: %.c tests/common/random.h include/dm/base.h
	@mkdir -p $(@D)
	$(TOOL_CC) $< $(DM_LDLIBS) -o $@

test-tools: all stand-in $(COMMON_TOOLS)

# With -j, make starts these first. They are the longest, and would otherwise end the run alone.
check: check-kit check-vfs check-client check-released-quick check-backends check-fleet \
	check-commands check-install check-regions check-cache check-store check-coherence

check-mount: check-store check-cache check-vfs check-commands check-daemon

.PHONY: test-tools check-mount soak
