# Regions. The files here run once, those in access/ once for each `access`, and those in devices/
# once for each back end. One file by hand:
#
#	make region-tools && ACCESS=copy bats tests/regions/access/mappings.bats
#	make region-tools && RIG=opencl bats tests/regions/devices

REGION_RIGS ?= cuda-gpu cuda-stand-in opencl mapped-file dma-file

DMA_BUF_STAND_IN := $(BUILD)/tests/regions/dma-buf.so

$(DMA_BUF_STAND_IN): tests/regions/tools/dma-buf.c
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(filter-out $(SANITIZER),$(DM_CFLAGS)) -shared -fPIC $< -o $@

region-tools: $(DMA_BUF_STAND_IN) stand-in mount-tools

check: check-regions

check-regions: region-tools
	@export BUILD='$(abspath $(BUILD))'; status=0; \
	CC='$(CC)' $(BATS) tests/regions || status=1; \
	for access in $(ACCESSES); do \
		ACCESS=$$access BATS_TEST_NAME_PREFIX="$$access: " \
			$(BATS) tests/regions/access || status=1; \
	done; \
	for rig in $(REGION_RIGS); do \
		RIG=$$rig BATS_TEST_NAME_PREFIX="$$rig: " $(BATS) tests/regions/devices || status=1; \
	done; \
	exit $$status

.PHONY: region-tools check-regions
