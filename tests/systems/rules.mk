# Other systems than this machine's. They need root and mmdebstrap, and download what they lack.
# Other suites by hand:
#
#	make check-debian-13 DEBIAN_13_SUITES='cache regions'
#	make check-aarch64 AARCH64_TESTS='tests/cache/pins.bats'

DEBIAN_13_SUITES ?= unit daemon vfs store commands coherence client users install
AARCH64_TESTS ?= tests/vfs/data.bats tests/vfs/model.bats tests/store/checksums.bats

soak: check-debian-13 check-aarch64 check-containers

in_debian_13 = tests/systems/debian-13 make -s CFLAGS='$(CFLAGS) -Werror'

check-debian-13:
	@$(in_debian_13) -k BUILD=$(BUILD)/debian-13 $(DEBIAN_13_SUITES:%=check-%)

AARCH64 := $(BUILD)/aarch64
AARCH64_SUITES := tests/unit/unit tests/memory/backends/conformance

# Cross-compiles everything, and runs the engine's suites and the daemon under qemu-user. The tests'
# own programs and the clients stay native, since qemu-user passes on no ioctl that it does not know.
check-aarch64:
	@$(in_debian_13) BUILD=$(AARCH64) CC=aarch64-linux-gnu-gcc AR=aarch64-linux-gnu-ar \
		PKG_CONFIG='env PKG_CONFIG_LIBDIR=/usr/lib/aarch64-linux-gnu/pkgconfig pkg-config' \
		all stand-in $(AARCH64_SUITES:%=$(AARCH64)/%)
	@$(in_debian_13) BUILD=$(BUILD)/debian-13 test-tools
	@tests/systems/debian-13 tests/systems/emulate $(AARCH64) $(BUILD)/debian-13 $(AARCH64_TESTS)

# Also needs podman, crun and a guest (see tests/kernels). The image lies beside $(BUILD), in which
# make would take any *.d for its own.
check-containers: deb kernel-tools
	@tests/systems/make-image $(BUILD)/dist/devmemfs_$(VERSION)_*.deb $(BUILD)-images
	@$(run_guests) --share $(BUILD)-images tests/systems/podman.bats; \
		status=$$?; $(RM) -r $(BUILD)-images; exit $$status

.PHONY: check-debian-13 check-aarch64 check-containers
