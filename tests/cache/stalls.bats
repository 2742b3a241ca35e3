#!/usr/bin/env bats
# A store that does not answer stalls only those who need it.

load ../common/helpers

READERS=70

setup() {
	common_setup
	stored warm $((256 * K))
	for ((i = 0; i < READERS; i++)); do
		echo "file $i" >"$STORE/$i"
	done
	mkdir "$T/healthy"
	cp "$T/warm" "$T/healthy/cold"
	faulty_store
	SERVER=$!
	mount_fs ram0,ram1 -o "ram0.size=256M,ram0.store=$STORE,ram0.commit_interval=0" \
		-o "ram1.size=8M,ram1.store=$T/healthy"
	cd "$DEV" || return
	DAEMON=$(info_of pid)
}

teardown() {
	[[ -z ${SERVER-} ]] || kill -CONT "$SERVER"
	common_teardown
}

count_workers() {
	cat "/proc/$DAEMON"/task/*/comm | grep -cx worker
}

has_workers() {
	assert "$(count_workers)" "$1" "$2"
}

@test "many stalled readers hold up no other device, no control file and no resident page" {
	local readers=() flags=(fullblock direct) i
	ctl prefetch buffers/warm
	exec {warm}<buffers/warm
	fault hold-read
	for ((i = 0; i < READERS; i++)); do
		spawn dd if="buffers/$i" of="$T/got$i" iflag="${flags[i % 2]}" status=none
		readers+=($!)
	done
	eventually has_workers -gt $READERS
	timeout 20 cmp "$T/warm" "$MNT/ram1/buffers/cold"
	timeout 20 cat stats >/dev/null
	timeout 20 dd bs=4K count=1 status=none <&$warm | cmp -n 4096 - "$T/warm"
	fault
	for ((i = 0; i < READERS; i++)); do
		wait "${readers[i]}"
		assert "$(<"$T/got$i")" = "file $i"
	done
	exec {warm}<&-
	eventually has_workers -le 16
}

@test "a reader that waits for the store can be killed, and leaves nothing behind" {
	local flag
	for flag in fullblock direct; do
		fault hold-read
		spawn dd if=buffers/warm of=/dev/null iflag=$flag bs=4K status=none
		eventually store_is_waiting
		kill -TERM $!
		eventually is_gone $!
		fault
		cmp "$T/warm" buffers/warm
		ctl evict buffers/warm
	done
	rm buffers/warm
	eventually assert_stat used -eq 0
}

has_stalled() {
	assert "$(grep -l request_wait_answer "/proc/$DAEMON"/task/*/wchan | wc -l)" -ge "$1"
}

@test "readers that wait for names in one directory can each be killed" {
	local first
	stat buffers/0 >/dev/null
	kill -STOP "$SERVER"
	spawn cat buffers/warm
	first=$!
	eventually has_stalled 1
	spawn cat buffers/1
	eventually has_stalled 2
	kill -KILL $!
	eventually is_gone $!
	kill -KILL $first
	eventually is_gone $first
	kill -CONT "$SERVER"
	cmp "$T/warm" buffers/warm
}

@test "a resident page answers while a commit of its file waits for the store" {
	ctl prefetch buffers/warm
	exec {warm}<>buffers/warm
	printf changed >&$warm
	kill -STOP "$SERVER"
	spawn ctl commit .
	eventually has_stalled 1
	timeout 20 dd bs=4K count=1 status=none <&$warm >"$T/got"
	kill -CONT "$SERVER"
	wait $!
	exec {warm}<&-
	cmp -i 0:7 -n 4096 "$T/got" "$T/warm"
}
