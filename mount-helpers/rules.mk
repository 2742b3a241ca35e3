# mount(8) and umount(8) look for helpers in /sbin alone, so that is where a system-wide install
# puts them. Under any other PREFIX nothing is written outside it, unless HELPERDIR says so.
HELPERDIR ?= $(if $(filter-out / /usr /usr/local,$(abspath $(PREFIX)/.)),$(PREFIX))/sbin

helperdir = $(DESTDIR)$(HELPERDIR)
name_daemon = sed "s|^daemon=.*|daemon='$(abspath $(BINDIR))/devmemfs'|"

all: $(BUILD)/mount.devmemfs $(BUILD)/umount.devmemfs

$(BUILD)/%.devmemfs: mount-helpers/%.devmemfs.sh
	install -D -m 755 $< $@

install: install-helpers

# The kernel calls the type fuse.devmemfs, so that is the name umount(8) looks for.
install-helpers:
	install -D -m 755 mount-helpers/umount.devmemfs.sh '$(helperdir)/umount.devmemfs'
	$(name_daemon) mount-helpers/mount.devmemfs.sh | \
		install -m 755 /dev/stdin '$(helperdir)/mount.devmemfs'
	ln -sf mount.devmemfs '$(helperdir)/mount.fuse.devmemfs'
	ln -sf umount.devmemfs '$(helperdir)/umount.fuse.devmemfs'
	@$(if $(filter /sbin /usr/sbin,$(HELPERDIR)),:,echo) \
		'mount -t devmemfs and fstab need the helpers in /sbin: install with HELPERDIR=/sbin'

uninstall: uninstall-helpers

uninstall-helpers:
	$(RM) $(foreach name,mount mount.fuse umount umount.fuse,'$(helperdir)/$(name).devmemfs')

# systemd looks here under /usr and /usr/local. Empty leaves the unit out.
SYSTEMDDIR ?= $(PREFIX)/lib/systemd

unit = $(DESTDIR)$(SYSTEMDDIR)/system/devmemfs@.service
generator = $(DESTDIR)$(SYSTEMDDIR)/system-generators/devmemfs-generator

install: install-systemd

install-systemd:
ifneq ($(SYSTEMDDIR),)
	sed 's|@BINDIR@|$(abspath $(BINDIR))|' mount-helpers/systemd/devmemfs@.service.in | \
		install -D -m 644 /dev/stdin '$(unit)'
	$(name_daemon) mount-helpers/systemd/devmemfs-generator.sh | \
		install -D -m 755 /dev/stdin '$(generator)'
endif

uninstall: uninstall-systemd

uninstall-systemd:
	$(if $(SYSTEMDDIR),$(RM) '$(unit)' '$(generator)')

# Both packages land in $(BUILD)/dist.
deb: all
	+BUILD='$(BUILD)' VERSION='$(VERSION)' mount-helpers/packages/build-deb.sh

wheel:
	BUILD='$(BUILD)' VERSION='$(VERSION)' PYTHON='$(PYTHON)' mount-helpers/packages/build-wheel.sh

.PHONY: install-helpers uninstall-helpers install-systemd uninstall-systemd deb wheel
