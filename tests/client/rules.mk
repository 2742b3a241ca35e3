# libdevmemfs and the Python package, on real mounts. The tests in frameworks/ need FRAMEWORK_PYTHON
# to have pytest, NumPy, PyTorch, safetensors and transformers, and are skipped if it has not:
#
#	make check-frameworks FRAMEWORK_PYTHON=/path/to/python

FRAMEWORK_PYTHON ?= $(firstword $(wildcard $(FRAMEWORKS)/bin/python) python3)
# Where .ci/run keeps them.
FRAMEWORKS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/devmemfs/frameworks
# transformers 4.57 and what it needs, to go in front of those.
OLDER_PACKAGES ?= $(wildcard $(FRAMEWORKS)-4.57/lib/python3.??/site-packages)

$(BUILD)/tests/client/calls: tests/client/tools/calls.c include/devmemfs.h $(BUILD)/libdevmemfs.so
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(DM_CFLAGS) $(LDFLAGS) $< -L$(BUILD) -ldevmemfs \
		-Wl,-rpath,'$$ORIGIN/../..' -o $@

client-tools: test-tools $(BUILD)/tests/client/calls

check: check-client check-frameworks check-frameworks-4.57

check-client: client-tools
	@$(RUN_BATS) tests/client

run_frameworks = BUILD='$(abspath $(BUILD))' LD_LIBRARY_PATH='$(abspath $(BUILD))/tests/stand-in' \
	tests/common/apart $(FRAMEWORK_PYTHON) -B tests/client/frameworks/run.py
PRETRAINED_TESTS := tests/client/frameworks/pretrained

# $(call run_older,TESTS)
run_older = $(if $(OLDER_PACKAGES),PYTHONPATH='$(OLDER_PACKAGES)' $(run_frameworks) $(1), \
	printf '1..1\nok 1 from_pretrained with transformers 4.57 \043 skip set OLDER_PACKAGES\n')

check-frameworks: client-tools
	@$(run_frameworks)

# The tests of what differs between the releases of transformers.
check-frameworks-4.57: client-tools
	@$(call run_older,$(patsubst %,$(PRETRAINED_TESTS)/test_%.py,architectures loading writing))

soak: soak-ranges soak-frameworks

soak-ranges: client-tools
	@SOAK=1 $(RUN_BATS) tests/client/ranges.bats
	@SOAK=1 RIG=cuda-stand-in $(RUN_BATS) tests/client/holds.bats --filter 'side by side'
	@SOAK=1 $(RUN_BATS) tests/client/python.bats --filter 'its own open'

soak-frameworks: client-tools
	@SOAK=1 $(run_frameworks) $(PRETRAINED_TESTS)
	@SOAK=1 $(call run_older,$(PRETRAINED_TESTS) tests/client/frameworks/test_example.py)

.PHONY: client-tools check-client check-frameworks check-frameworks-4.57 soak-ranges \
	soak-frameworks
