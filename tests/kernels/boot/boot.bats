#!/usr/bin/env bats
# A machine's life under systemd, with the deb and the manual's fstab line and INI file. This file runs
# on the host. In the guest, `init` installs and boots, and `check` looks at what came up.
# variants: KERNEL=6.1,6.12

: "${TEST_TIMEOUT:=1800}"

load ../../common/helpers
load ../cache

# on_disk PATH: prints that file of the guest's second disk.
on_disk() {
	debugfs -R "cat $1" disk 2>/dev/null
}

@test "both mounts come up with their pins, and a poweroff saves what is dirty" {
	missing=$(missing_for "$KERNEL")
	[[ -z $missing ]] || skip "$missing"
	needs_program dpkg-shlibdeps
	[[ -x /usr/lib/systemd/systemd ]] || skip "needs systemd"
	mkdir -p given srv/{models,other}
	cp "$(env -u MAKEFLAGS make -sC "$SOURCE" BUILD="$BUILD" deb)" given/devmemfs.deb
	# With no timer, only the poweroff can save.
	blocks fstab deploying.md | sed 's/nofail/&,commit_interval=0/' >given/fstab
	blocks ini deploying.md | sed '/^\[Service\]/,$d; s|/srv/models|/srv/other|' >given/served.ini
	echo 'commit_interval = 0' >>given/served.ini
	random_file given/data $((3 * M))
	tee srv/models/llama <given/data >srv/other/llama
	mkfs.ext4 -q -d srv disk 64M

	"$SOURCE/tests/kernels/vm" --share given --qemu "-drive file=$T/disk,format=raw,if=virtio" \
		--limit "$TEST_TIMEOUT" "$KERNEL" exec tests/kernels/boot/init "$T/given" 3>&-

	cmp <(on_disk models/unsaved) given/data
	cmp <(on_disk other/unsaved) given/data
	refute grep needs_recovery <(dumpe2fs -h disk 2>/dev/null)
}
