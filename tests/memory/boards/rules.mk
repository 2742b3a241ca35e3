# `mapped` and `dma` on stand-ins for the drivers of real boards.

BOARD_TOOLS := $(BUILD)/tests/memory/boards/tools

$(BOARD_TOOLS)/drivers.so: tests/memory/boards/tools/drivers.c include/dm/base.h
	@mkdir -p $(@D)
	$(TOOL_CC) -U_FORTIFY_SOURCE -fno-builtin -shared -fPIC $< -o $@

$(BOARD_TOOLS)/transfers $(BOARD_TOOLS)/accesses: %: %.o $(BUILD)/libengine.a
	$(LINK_CHECK)

board-tools: test-tools $(addprefix $(BOARD_TOOLS)/,drivers.so transfers accesses)

check: check-boards

check-boards: board-tools
	@$(RUN_BATS) tests/memory/boards

.PHONY: board-tools check-boards
