#!/usr/bin/env bats
# The commands of docs/deploying.md under Podman, with an image that has the deb. Nothing is pulled,
# and no container has a network. It runs in a guest, since an engine makes cgroups of its own.
# kernels: 6.12

load ../kernels/helpers

ATTACH=(python3 -B /tests/common/call.py /tests/install/containers.py print_attached)
UNPRIVILEGED=(--user "$NOBODY" --cap-drop all --security-opt no-new-privileges)

podman() {
	command podman --storage-driver overlay --storage-opt "additionalimagestore=$BUILD-images" \
		--events-backend none --cgroup-manager cgroupfs --runtime crun "$@" 3>&- 4>&-
}

setup() {
	[[ -d $BUILD-images ]] || skip "needs the image, which make check-containers makes"
	common_setup
	modprobe overlay
	is_mounted /sys/fs/cgroup || mount -t cgroup2 cgroup2 /sys/fs/cgroup
	# As on a host that runs systemd.
	mkdir -p host/devmem "$STORE/llama"
	mount --bind --make-shared host host
	MNT=$T/host/devmem DEV=$T/host/devmem/ram0
	random_file model $((3 * M + 5))
	cp model "$STORE/llama/weights"
}

teardown() {
	[[ -z ${T-} ]] || podman rm --all --force --time 0
	guest_teardown
}

# start NAME PATTERN FLAG...: runs the manual's command that matches, with our paths and the flags.
start() {
	local words
	read -ra words < <(blocks sh deploying.md | sed -z 's/\\\n//g' | grep -m 1 "^docker run.*$2" |
		sed "s|/mnt|$T/host|g; s|/srv/models|$STORE|g; s|size=8G|size=64M|
			s|IMAGE\$|& sleep infinity|; s|IMAGE|localhost/devmemfs|")
	podman run --detach --name "$1" --pull never --network none \
		-v "$SOURCE/tests:/tests:ro" "${@:3}" "${words[@]:2}"
}

@test "an unprivileged container attaches a model in a read-only directory" {
	mount_store
	start server :/model:ro "${UNPRIVILEGED[@]}"
	matches "$(podman exec server cat /proc/self/status)" 'CapEff:.0{16}.*Seccomp:.2'
	podman exec server "${ATTACH[@]}" /model/weights | cmp - "$T/model"
	assert_stat store_read_bytes -eq $((3 * M + 5))
	fails_with EROFS podman exec server touch /model/new
}

@test "an unprivileged container that has the parent follows each new mount" {
	start server :rslave "${UNPRIVILEGED[@]}"
	for _ in first second; do
		mount_store
		podman exec server "${ATTACH[@]}" /host-mnt/devmem/ram0/buffers/llama/weights |
			cmp - "$T/model"
		unmount_fs
	done
}

@test "the daemon's container serves an unprivileged one, and saves when it is stopped" {
	start server :rslave "${UNPRIVILEGED[@]}"
	start daemon '--device /dev/fuse'
	eventually test -e "$DEV/ctl"
	podman exec server "${ATTACH[@]}" /host-mnt/devmem/ram0/buffers/llama/weights | cmp - model
	poke 5 changed "$DEV/buffers/llama/weights" model
	podman stop daemon
	assert "$(podman inspect --format '{{.State.ExitCode}}' daemon)" -eq 0
	refute is_mounted "$MNT"
	cmp model "$STORE/llama/weights"
}
