#!/usr/bin/env bats
# What other machines have, from stand-ins. tests/kernels has the real thing where Debian does.

load ../common/helpers

# as_if_linux_6_8 COMMAND...
as_if_linux_6_8() {
	needs_access copy
	LD_PRELOAD=$BUILD/tests/daemon/old-kernel.so \
		ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 "$@"
}

@test "stand-in Linux 6.8: copy is not chosen, and asking for it gets a warning" {
	as_if_linux_6_8 mount_ram access=auto
	assert "$(info_of access)" = cached
	assert -z "$(<errors)"
	unmount_fs
	as_if_linux_6_8 mount_ram access=copy
	assert "$(info_of access)" = copy
	contains "$(last_error)" 'Linux 6.6 to 6.8' mapping
}

@test "a caller's capabilities are found behind thousands of groups" {
	needs_root
	mount_store
	put buffers/f text
	setpriv --reuid "$STRANGER" --groups "$(seq -s , 4000000000 4000005000)" \
		--inh-caps +fowner --ambient-caps +fowner chmod 600 buffers/f
	assert "$(stat -c %a "$STORE/f")" = 600
}

@test "where AppArmor confines fusermount3, a refused mount and doctor say so" {
	needs_fuse_user
	cp -a "$DEVMEMFS" "$BUILD"/{devmemctl,libdevmemfs.so.0} .
	mkdir -p etc/apparmor.d
	touch etc/apparmor.d/fusermount3
	cp /etc/passwd etc
	# fusermount3 refuses this directory by itself: it is sticky, and somebody else's.
	chmod 1777 "$MNT"
	confined() {
		# shellcheck disable=SC2016
		unshare --mount sh -c 'mount --bind etc /etc && exec "$@"' sh \
			"$TOOLS/as-fuse-user" "$NOBODY" "$@"
	}
	exits_with 1 'only where /etc/apparmor.d/fusermount3 says' confined ./devmemfs ram0 "$MNT"
	contains "$(confined ./devmemctl doctor)" 'note AppArmor'
}
