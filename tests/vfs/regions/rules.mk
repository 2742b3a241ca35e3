# Views, mirrors, arrays and registered memory.

DMA_BUF_STAND_IN := $(BUILD)/tests/vfs/regions/dma-buf.so

$(DMA_BUF_STAND_IN): tests/vfs/regions/tools/dma-buf.c
	@mkdir -p $(@D)
	$(TOOL_CC) -shared -fPIC $< -o $@

region-tools: test-tools $(DMA_BUF_STAND_IN)

check: check-regions

check-regions: region-tools
	@$(RUN_BATS) tests/vfs/regions

.PHONY: region-tools check-regions
