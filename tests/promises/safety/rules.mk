# Crashes and injected faults. `make soak` runs them at length, and SEED=N varies them.

$(BUILD)/tests/promises/safety/inject.so: tests/promises/safety/tools/inject.c
	@mkdir -p $(@D)
	$(TOOL_CC) -fPIC -shared -fno-omit-frame-pointer $< -ldl -o $@

safety-tools: test-tools $(BUILD)/tests/promises/safety/inject.so

check: check-safety
soak: soak-safety

check-safety: safety-tools
	@$(RUN_BATS) tests/promises/safety

soak-safety: safety-tools
	@SOAK=1 $(RUN_BATS) tests/promises/safety

.PHONY: safety-tools check-safety soak-safety
