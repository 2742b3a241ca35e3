# The product on other kernels, in QEMU. `run` says how to run one test, and how to write one.

kernel-tools: coherence-tools

run_guests = BUILD='$(abspath $(BUILD))' tests/kernels/run

check: check-kernels
soak: soak-kernels

check-kernels: kernel-tools
	@$(run_guests) tests/kernels

soak-kernels: kernel-tools
	@SOAK=1 $(run_guests) tests/kernels

.PHONY: kernel-tools check-kernels soak-kernels
