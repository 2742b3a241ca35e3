# libdevmemfs and the Python package, on real mounts. The files in devices/ run once for each rig.
# Those in frameworks/ need FRAMEWORK_PYTHON to have pytest, NumPy, PyTorch, safetensors and
# transformers, and are skipped if it has not. By hand:
#
#	make client-tools && RIG=cuda-stand-in bats tests/client/devices
#	make check-frameworks FRAMEWORK_PYTHON=/path/to/python

FRAMEWORK_PYTHON ?= $(firstword $(wildcard $(FRAMEWORKS)/bin/python) python3)
# Where .ci/run keeps them.
FRAMEWORKS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/devmemfs/frameworks

$(BUILD)/tests/client/calls: tests/client/tools/calls.c include/devmemfs.h $(BUILD)/libdevmemfs.so
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(DM_CFLAGS) $(LDFLAGS) $< -L$(BUILD) -ldevmemfs \
		-Wl,-rpath,'$$ORIGIN/../..' -o $@

client-tools: all mount-tools stand-in $(BUILD)/tests/client/calls

check: check-client check-frameworks

check-client: client-tools
	@export BUILD='$(abspath $(BUILD))'; status=0; \
	$(BATS) tests/client || status=1; \
	for rig in ram cuda-stand-in cuda-gpu; do \
		RIG=$$rig BATS_TEST_NAME_PREFIX="$$rig: " $(BATS) tests/client/devices || status=1; \
	done; \
	exit $$status

run_frameworks = BUILD='$(abspath $(BUILD))' tests/apart $(FRAMEWORK_PYTHON) -B \
	tests/client/frameworks/run.py

check-frameworks: client-tools
	@LD_LIBRARY_PATH='$(abspath $(BUILD))/tests/stand-in' $(run_frameworks)

.PHONY: client-tools check-client check-frameworks
