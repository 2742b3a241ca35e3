#!/usr/bin/env bats
# fio writes files at random, and checks every block against its CRC. With a store, they are four
# times the device, and are checked again after a remount.
# variants: ACCESS=direct,copy,cached,cuda STORED=,1

load helpers

ENGINES=(sync mmap libaio io_uring)

# run_fio OPTION...: all of $engines at once, in $jobs processes each.
run_fio() {
	local engine sections=()
	for engine in "${engines[@]}"; do
		sections+=("--name=$engine" "--ioengine=$engine")
		# The kernel queues only direct I/O.
		[[ $engine == sync || $engine == mmap ]] || sections+=(--direct=1 --iodepth=16)
	done
	fio --directory="$DEV/buffers" --size="$size" --numjobs=2 --rw=randwrite --bsrange=4k-192k \
		--randseed="$SEED" --verify=crc32c --verify_fatal=1 --verify_state_save=0 --thread \
		--group_reporting --output-format=json --output="$T/fio.json" "$@" "${sections[@]}" 3>&- 4>&-
}

@test "fio reads back what it wrote: sync, mmap, libaio and io_uring" {
	needs_program fio
	local engines=() engine size=$((2 * M)) device=64M
	for engine in "${ENGINES[@]}"; do
		if fio --name=probe --filename="$T/probe" --size=4k --ioengine="$engine" &>/dev/null; then
			engines+=("$engine")
		else
			figures "skipped $engine, which does not work on this machine"
		fi
	done
	[[ -z ${SOAK-} ]] || size=$((16 * M)) device=256M
	[[ -z ${STORED-} ]] || device=$((2 * size))
	mount_device "size=$device,page_size=256K"
	run_fio --loops="$(quick_or_long 1 10)" --fsync=64
	figures "$(py summarize "$T/fio.json")"
	if [[ -n ${STORED-} ]]; then
		assert_stat evictions -gt 0
		unmount_fs
		mount_device "size=$device"
		run_fio --verify_only
		ctl verify buffers
	fi
	ends_empty
}
