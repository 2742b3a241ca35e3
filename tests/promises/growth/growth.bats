#!/usr/bin/env bats
# The daemon has a hard limit of 1024 descriptors. After each step of a scenario, the results are
# right, and its memory and descriptors are within bounds.

load helpers

@test "many files: root" { grow files root; }
@test "many files: root, with a store" { grow files root --store; }
@test "many files: an ordinary user" { grow files user; }
@test "many files: an ordinary user, with a store" { grow files user --store; }

@test "the daemon gives back the memory of files that were removed" {
	! is_sanitized || skip "a sanitizer keeps what is freed"
	# Workers come as they are needed, with 2 MiB each.
	heap_kib() {
		awk '$1 == "RssAnon:" { kib += $2 } $0 == "worker" { kib -= 2048 } END { print kib }' \
			"/proc/$DAEMON/status" <(cat "/proc/$DAEMON"/task/*/comm)
	}
	mount_ram
	mkdir buffers/many
	# The files that stay keep the heap from shrinking at its end.
	seq -f buffers/many/%g 20000 | xargs touch
	touch buffers/kept{1..20}
	full=$(heap_kib)
	rm -r buffers/many
	has_shrunk() { assert "$(heap_kib)" -le $((full - 8 * K)); }
	eventually has_shrunk
}

@test "many large files: an ordinary user" { grow large user; }

@test "many names of one file: root" { grow links root; }
@test "many names of one file: an ordinary user, with a store" { grow links user --store; }

@test "a sparse file of 1 TiB: root" { grow sparse root; }
@test "a sparse file of 1 TiB: root, with a store" { grow sparse root --store; }
@test "a sparse file of 1 TiB: an ordinary user" { grow sparse user; }
@test "a sparse file of 1 TiB: an ordinary user, with a store" { grow sparse user --store; }

# bats test_tags=soak
@test "many regions of each kind: root" { grow regions root; }
@test "many regions of each kind: root, with a store" { grow regions root --store; }
@test "many regions of each kind: an ordinary user" { grow regions user; }
# bats test_tags=soak
@test "many regions of each kind: an ordinary user, with a store" { grow regions user --store; }

@test "many more mirrors than fit: root" { grow crowd root; }
