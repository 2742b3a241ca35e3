#!/usr/bin/env bats
# Which access each kernel gives, and to whom.

load helpers

# best_for root|user
best_for() {
	if ! kernel_at_least 6 9; then echo cached; elif [[ $1 == root ]]; then echo direct; else echo copy; fi
}

@test "root gets the kernel's best access, and a mapping agrees with write, fsync and the store" {
	stored f $((3 * M))
	mount_store
	assert "$(info_of access)" = "$(best_for root)"
	py mapping_agrees "$(best_for root)"
}

# bats test_tags=soak
@test "an ordinary user mounts through fusermount3, and the same holds" {
	stored f $((3 * M))
	chown "$NOBODY" "$STORE/f"
	run_daemon_as_user
	mount_store allow_other
	assert "$(info_of access) $(info_of host_file)" = "$(best_for user) memfd"
	py mapping_agrees "$(best_for user)"
}

# bats test_tags=soak
@test "doctor foretells both, and an access that cannot be had is refused with the cause" {
	contains "$(devmemctl doctor)" "a new mount gets $(best_for root) on ram"
	contains "$(as_user "$NOBODY" devmemctl doctor)" "a new mount gets $(best_for user) on ram"
	kernel_at_least 6 9 || mount_refused 'needs Linux 6.6' ram0 "$MNT" -o access=copy
	run_daemon_as_user
	mount_refused 'needs FUSE passthrough' ram0 "$MNT" -o access=direct
	refute is_mounted "$MNT"
}

# bats test_tags=soak
@test "without leases no file is direct, so none stays held, and doctor says why" {
	needs_access direct
	set_sysctl fs.leases-enable 0
	mount_refused leases-enable ram0 "$MNT" -o access=direct
	stored f "$M"
	mount_store
	assert "$(info_of access)" = copy
	ctl pin buffers/f
	cmp buffers/f "$T/f"
	ctl unpin buffers/f
	ctl evict buffers/f
	assert_stat used -eq 0
	contains "$(devmemctl doctor)" 'warn leases' 'sysctl fs.leases-enable=1'
}
