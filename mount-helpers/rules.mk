# mount(8) and umount(8) look for helpers in /sbin alone, so that is where a system-wide install
# puts them. Under any other PREFIX nothing is written outside it, unless HELPERDIR says so.
HELPERDIR ?= $(if $(filter-out / /usr /usr/local,$(abspath $(PREFIX)/.)),$(PREFIX))/sbin

helperdir = $(DESTDIR)$(HELPERDIR)

all: $(BUILD)/mount.devmemfs $(BUILD)/umount.devmemfs

$(BUILD)/%.devmemfs: mount-helpers/%.devmemfs.sh
	install -D -m 755 $< $@

install: install-helpers

# The kernel calls the type fuse.devmemfs, so that is the name umount(8) looks for.
install-helpers:
	install -D -m 755 mount-helpers/umount.devmemfs.sh '$(helperdir)/umount.devmemfs'
	sed "s|^daemon=.*|daemon='$(abspath $(BINDIR))/devmemfs'|" mount-helpers/mount.devmemfs.sh | \
		install -m 755 /dev/stdin '$(helperdir)/mount.devmemfs'
	ln -sf mount.devmemfs '$(helperdir)/mount.fuse.devmemfs'
	ln -sf umount.devmemfs '$(helperdir)/umount.fuse.devmemfs'
	@$(if $(filter /sbin /usr/sbin,$(HELPERDIR)),:,echo) \
		'mount -t devmemfs and fstab need the helpers in /sbin: install with HELPERDIR=/sbin'

uninstall: uninstall-helpers

uninstall-helpers:
	$(RM) $(foreach name,mount mount.fuse umount umount.fuse,'$(helperdir)/$(name).devmemfs')

.PHONY: install-helpers uninstall-helpers
