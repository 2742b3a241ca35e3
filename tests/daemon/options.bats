#!/usr/bin/env bats
# SOURCE, options, the INI file and several devices.

load ../common/helpers

@test "the default source gives ram0, with half of RAM and the documented defaults" {
	ram=$(($(sed -n 's/^MemTotal: *\([0-9]*\) kB/\1/p' /proc/meminfo) * K))
	for source in '' auto none; do
		mount_fs ${source:+"$source"}
		assert "$(info_of type)" = ram
		assert "$(info_of page_size)" -eq $((2 * M))
		assert_stat capacity -le $((ram / 2 + 2 * M))
		[[ $(info_of cgroup_room) != none ]] || assert_stat capacity -ge $((ram / 2 - 2 * M))
		assert_stat pin_limit -eq $(($(stat_of capacity) / 2))
		assert_stat used -eq 0
		unmount_fs
	done
}

@test "sizes are taken as people write them" {
	for size in 1610612736 0x60000000 1536m 1536MB 1536MiB 1.5G; do
		mount_ram "size=$size,pin_limit=25%,page_size=64k"
		assert "$(cat size pin_limit | xargs)" = "$((1536 * M)) $((384 * M))"
		assert "$(info_of page_size)" -eq $((64 * K))
		unmount_fs
	done
}

@test "keys and keywords are taken in any case, from several -o" {
	mount_fs ram0 -o SIZE=8M -o Access=CACHED,ram0.Pin_Limit=2M
	assert_stat capacity -eq $((8 * M))
	assert_stat pin_limit -eq $((2 * M))
	assert "$(info_of access)" = cached
}

@test "a bad option is refused, and named" {
	while read -r piece options; do
		mount_refused "$piece" ram0 "$MNT" -o "$options"
	done <<-EOF
		sise sise=1M
		size size
		size size=
		lots size=lots
		size size=-1
		size size=4K
		size size=99999999999999999999
		size size=17000000000G
		page_size page_size=96K
		page_size page_size=4K
		page_size page_size=2G
		pin_limit pin_limit=many
		commit_interval commit_interval=soon
		metadata_ttl metadata_ttl=-1
		metadata_ttl metadata_ttl=0.5
		metadata_ttl metadata_ttl
		unmap_align unmap_align=0
		fast access=fast
		mode mode=999
		uid uid=-
		tape type=tape
		nothing profile=nothing
		ram7 ram7.size=1M
		$T/missing store=$T/missing
		/dev/null store=/dev/null
	EOF
	refute is_mounted "$MNT"
}

@test "a bad source is refused, and named" {
	mount_refused tape tape0 "$MNT"
	mount_refused ram0 ram0,ram0 "$MNT"
	mount_refused missing.ini "$T/missing.ini" "$MNT"
	mount_refused size ram0,ram1 "$MNT" -o size=8M
}

@test "mount(8)'s generic options are accepted" {
	mount_ram rw,defaults,noatime,nodev,nosuid,noexec,_netdev,nofail,noauto
	contains "$(grep " $MNT " /proc/self/mounts)" noexec
	cp /bin/true buffers/
	fails_with EACCES buffers/true
}

@test "uid, gid and mode set the owner of the control files and the trees" {
	needs_root
	mount_ram "uid=$NOBODY,gid=4242,mode=1770"
	assert "$(stat -c '%u %g %a' buffers regions | uniq)" = "$NOBODY 4242 1770"
	assert "$(stat -c '%u %g' ctl size pin_limit state | uniq)" = "$NOBODY 4242"
	as_user "$NOBODY" ctl alloc buffers/f size=4K
	assert "$(stat -c %u buffers/f)" -eq "$NOBODY"
	fails_with EACCES as_user "$STRANGER" ls buffers
}

@test "under sudo, the mount belongs to the user who asked" {
	needs_root
	SUDO_UID=$NOBODY SUDO_GID=4242 mount_ram
	assert "$(stat -c '%u %g %a' buffers)" = "$NOBODY 4242 755"
	assert "$(stat -c %u ctl)" -eq "$NOBODY"
}

@test "with a store, buffers/ has the store's owner and mode" {
	needs_root
	chown "$NOBODY:4242" "$STORE"
	chmod 750 "$STORE"
	mount_store
	assert "$(stat -c '%u %g %a' buffers)" = "$NOBODY 4242 750"
}

@test "several devices have their own options, memory and df" {
	mount_fs ram0,ram1,disk -o ram0.size=4M,ram1.size=8M,access=cached,pin_limit=25% \
		-o "disk.type=ram,disk.size=16M,disk.store=$STORE"
	cd "$MNT"
	assert "$(echo *)" = 'disk ram0 ram1'
	assert "$(cat {ram0,ram1,disk}/pin_limit | xargs)" = "$M $((2 * M)) $((4 * M))"
	assert "$(df --output=size -BM ram0 ram1/buffers | xargs)" = '1M-blocks 4M 8M'
	assert "$(DEV=disk info_of store)" = "$STORE"
	fails_with ENOSPC random_file ram0/buffers/f $((6 * M))
	random_file ram1/buffers/f $((6 * M))
	assert "$(stat -c %i {ram0,ram1}/buffers{,/f} | sort -u | wc -l)" -eq 4
}

@test "files move between devices by copying, and commands reach across" {
	mount_fs ram0,ram1 -o "ram0.size=8M,ram1.size=8M,ram1.store=$STORE"
	cd "$DEV"
	random_file "$T/f" "$M"
	cp "$T/f" buffers/f
	fails_with EXDEV ln buffers/f ../ram1/buffers/f
	mv buffers/f ../ram1/buffers/f
	ctl commit ../ram1/buffers/f
	cmp "$T/f" "$STORE/f"
	eventually assert_stat used -eq 0
}

@test "an INI file describes devices, as people write it, and -o overrides it" {
	{
		printf '\xef\xbb\xbf# two devices\r\n\r\n[scratch]\r\ntype = ram\r\n\tSIZE=8MiB\r\n'
		printf '; the other\n[ram1]\nsize = 16M\nstore = %s\nreadonly\n' "$STORE"
		printf 'pin = buffers/a\npin = buffers/b\npage_size = 64K'
	} >devices.ini
	stored a "$M"
	stored b "$M"
	mount_fs "$T/devices.ini" -o scratch.size=4M
	assert "$(cat "$MNT"/{scratch,ram1}/size | xargs)" = "$((4 * M)) $((16 * M))"
	DEV=$MNT/ram1
	assert "$(info_of page_size)" -eq $((64 * K))
	eventually assert_stat pinned -eq $((2 * M))
	fails_with EROFS touch "$DEV/buffers/new"
}

@test "an INI line may be as long as a path" {
	deep=$STORE/$(printf '%0200d/%0200d' 1 2)
	mkdir -p "$deep"
	printf '[ram0]\nstore = %s\n' "$deep" >devices.ini
	mount_fs "$T/devices.ini"
	assert "$(info_of store)" = "$deep"
}

@test "a bad INI file is refused, with the line" {
	printf '[ram0]\nsize = 8M\ncolour = red\n' >devices.ini
	mount_refused colour "$T/devices.ini" "$MNT"
	matches "$("$DEVMEMFS" "$T/devices.ini" "$MNT" 2>&1)" '(:|line )3'
	printf '[ram0\n' >devices.ini
	mount_refused devices.ini "$T/devices.ini" "$MNT"
	: >devices.ini
	mount_refused devices.ini "$T/devices.ini" "$MNT"
}

@test "a section with no keys is a device with the defaults" {
	printf '[ram0]\n[ram1]\n' >devices.ini
	mount_fs "$T/devices.ini"
	assert "$(cd "$MNT" && echo *)" = 'ram0 ram1'
}

@test "the pin option pins in the background, and a bad one shows in errors" {
	stored a $((2 * M))
	stored b $((2 * M))
	mount_store pin=buffers/missing,pin=buffers/a
	eventually assert_attr resident buffers/a -eq $((2 * M))
	eventually assert_attr pinned buffers/a -eq $((2 * M))
	assert_attr pinned buffers/b -eq 0
	eventually grep ENOENT errors
	ctl pin buffers/b
	unmount_fs
	mount_store
	assert_stat pinned -eq 0
}
