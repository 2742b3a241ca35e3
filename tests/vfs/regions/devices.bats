#!/usr/bin/env bats
# Regions on one back end, beside ram0.
# variants: RIG=cuda-gpu,cuda-stand-in,opencl,mapped-file,dma-file

load helpers

setup() {
	common_setup
	use_rig
	OPTIONS=ram0.size=64M,$DEVICE.size=64M${NODE:+,$DEVICE.path=$NODE}
}

@test "model: arrays, and mirrors to and from host memory" {
	mount_fs "ram0,$DEVICE" -o "$OPTIONS,ram0.profile=pva,ram0.bank=l2:size=256K,$DEVICE.profile=pva,$DEVICE.bank=l2:size=256K"
	model array $((10 + ${#RIG}))
	model mirror $((10 + ${#RIG})) "$MNT/ram0"
	DEV=$MNT/ram0 model mirror $((30 + ${#RIG})) "$MNT/$DEVICE"
}

@test "large mirrors and views cross between devices" {
	mount_fs "ram0,$DEVICE" -o "$OPTIONS"
	cd "$DEV"
	buffer b $((9 * M + 5))
	put ../ram0/ctl "map regions/host from=../$DEVICE/buffers/b offset=3"
	cp "$T/b" ../ram0/buffers/b
	ctl map regions/device from=../ram0/buffers/b offset=3
	ctl view regions/view from=buffers/b offset=3
	for path in ../ram0/regions/host regions/device regions/view; do
		cmp -i 0:3 $path "$T/b"
	done
	random_file "$T/new" $((9 * M + 2))
	cp "$T/new" ../ram0/regions/host
	cp "$T/new" regions/device
	rm ../ram0/regions/host regions/device
	cmp regions/view "$T/new"
	cmp buffers/b ../ram0/buffers/b
}
