# libdevmemfs and the Python package, on real mounts. The tests in frameworks/ need FRAMEWORK_PYTHON
# to have pytest, NumPy, PyTorch, safetensors and transformers, and are skipped if it has not:
#
#	make check-frameworks FRAMEWORK_PYTHON=/path/to/python

FRAMEWORK_PYTHON ?= $(firstword $(wildcard $(FRAMEWORKS)/bin/python) python3)
# Where .ci/run keeps them.
FRAMEWORKS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/devmemfs/frameworks

$(BUILD)/tests/client/calls: tests/client/tools/calls.c include/devmemfs.h $(BUILD)/libdevmemfs.so
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(DM_CFLAGS) $(LDFLAGS) $< -L$(BUILD) -ldevmemfs \
		-Wl,-rpath,'$$ORIGIN/../..' -o $@

client-tools: test-tools $(BUILD)/tests/client/calls

check: check-client check-frameworks

check-client: client-tools
	@$(RUN_BATS) tests/client

run_frameworks = BUILD='$(abspath $(BUILD))' tests/common/apart $(FRAMEWORK_PYTHON) -B \
	tests/client/frameworks/run.py

check-frameworks: client-tools
	@LD_LIBRARY_PATH='$(abspath $(BUILD))/tests/stand-in' $(run_frameworks)

.PHONY: client-tools check-client check-frameworks
