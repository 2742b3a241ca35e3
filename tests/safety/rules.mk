# Crashes and injected faults. `make soak` runs them at length, and SEED=N varies them.

# Never sanitized: it is the daemon's surroundings, not what is under test.
$(BUILD)/tests/safety/inject.so: tests/safety/tools/inject.c
	@mkdir -p $(@D)
	$(CC) $(DM_CPPFLAGS) $(filter-out $(SANITIZER),$(DM_CFLAGS)) -fPIC -shared \
		-fno-omit-frame-pointer $(LDFLAGS) $< -ldl -o $@

safety-tools: mount-tools $(BUILD)/libdevmemfs.so.0 $(BUILD)/tests/safety/inject.so

check: check-safety
soak: soak-safety

check-safety: safety-tools
	BUILD='$(abspath $(BUILD))' $(BATS) --filter-tags '!soak' tests/safety

soak-safety: safety-tools
	BUILD='$(abspath $(BUILD))' SOAK=1 $(BATS) tests/safety

.PHONY: safety-tools check-safety soak soak-safety
