# The product on other kernels, in QEMU. `run` says how to run one test, and how to write one.

kernel-tools: coherence-tools

run_guests = BUILD='$(abspath $(BUILD))' tests/kernels/run

check: check-kernels
soak: soak-kernels soak-guest-suites soak-boot

check-kernels: kernel-tools
	@$(run_guests) tests/kernels

# Other suites' files run in the guests too, at their quick size, in each access that the kernel has.
GUEST_SUITES ?= $(addprefix tests/vfs/coherence/,mappings.bats kept.bats)

soak-kernels: kernel-tools
	@SOAK=1 $(run_guests) tests/kernels

soak-guest-suites: kernel-tools
	@SOAK= $(run_guests) $(GUEST_SUITES)

soak-boot: kernel-tools
	@$(RUN_BATS) tests/kernels/boot

.PHONY: kernel-tools check-kernels soak-kernels soak-guest-suites soak-boot
