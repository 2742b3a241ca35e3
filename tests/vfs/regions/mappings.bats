#!/usr/bin/env bats
# Mappings of regions and of their sources, with the `access` in $ACCESS.
# variants: ACCESS=direct,copy,cached

load helpers

MAPPING='
def mapping(path):
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 0)
'

py_mapping() {
	{ echo "$MAPPING" && cat; } | py
}

@test "mappings of a view and its buffer agree after invalidate" {
	for mount in mount_ram mount_store; do
		$mount
		buffer b "$M"
		ctl pin buffers/b
		ctl view regions/v from=buffers/b offset=100
		py_mapping <<-'EOF'
			source, view = mapping("buffers/b"), mapping("regions/v")
			equal(view[:], source[100:])
			source[100:106] = b"source"
			view[50000:50004] = b"view"
			ctl("invalidate regions/v")
			equal((view[:6], source[50100:50104]), (b"source", b"view"))
			equal(view[:], source[100:])
			with open("regions/v", "rb") as file:
			    private = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
			private[:6] = b"unseen"
			equal(slurp("regions/v")[:6], b"source")
		EOF
		unmount_fs
	done
}

@test "fill, flush and evict carry what mappings changed, and show in mappings" {
	mount_ram
	buffer b "$M"
	batch 'map regions/m from=buffers/b offset=7' 'map regions/twin from=buffers/b offset=7'
	py_mapping <<-'EOF'
		source, mirror, twin = map(mapping, ("buffers/b", "regions/m", "regions/twin"))
		equal((mirror[:], twin[:]), (source[7:], source[7:]))
		source[7:11] = b"fill"
		ctl("fill regions/m")
		equal((mirror[:4], twin[:4]), (b"fill", b"fill"))
		for verb in ("flush", "evict"):
		    twin[9000:9005] = verb.encode()
		    ctl(f"{verb} regions/m")
		    equal(source[9007:9012], verb.encode())
		mirror[:7] = b"changed"
		with fails_with("EBUSY"):
		    ctl("invalidate regions/m")
		ctl("invalidate regions/m discard")
		equal(mirror[:], source[7:])
	EOF
}

@test "a mapping of registered memory meets its owner's at msync and invalidate" {
	mount_ram
	py_mapping <<-'EOF'
		fd = os.memfd_create("memory")
		os.ftruncate(fd, M)
		ctl(f"register regions/r fd={fd} offset=3")
		owner, region = mmap.mmap(fd, M), mapping("regions/r")
		region[:6] = b"region"
		region.flush()
		equal(owner[3:9], b"region")
		owner[3:8] = b"owner"
		ctl("invalidate regions/r")
		equal(region[:5], b"owner")
	EOF
}

@test "a mapping of an array follows binds, and writes a page that is only partly bound" {
	mount_ram
	buffer pool $((128 * K))
	ctl array regions/a dtype=uint8 extent=512x256
	py_mapping <<-'EOF'
		array, pool = mapping("regions/a"), slurp("buffers/pool")
		equal(array[:512], bytes(512))
		ctl("bind regions/a origin=256,0 extent=256x256 from=buffers/pool")
		equal(array[:512], bytes(256) + pool[:256])
		array[256:259] = b"old"
		ctl("bind regions/a origin=256,0 extent=256x256 from=buffers/pool offset=64K")
		equal((array[256:512], slurp("buffers/pool")[:3]), (pool[65536:65792], b"old"))
		array[256:259] = b"new"
		array.flush()
		array[255:257] = b"!N"
		with fails_with("ENXIO"):
		    ctl("commit regions/a")
		equal((array[255:259], slurp("buffers/pool")[65536:65539]), (b"\0New", b"New"))
	EOF
}

@test "SIGTERM saves what was only written to a mapping of a mirror" {
	stored b "$M"
	mount_store
	ctl map regions/m from=buffers/b
	DAEMON=$DAEMON py_mapping <<-'EOF'
		mirror = mapping("regions/m")
		mirror[5:10] = b"saved"
		os.kill(int(os.environ["DAEMON"]), signal.SIGTERM)
		eventually(lambda: is_gone(os.environ["DAEMON"]))
	EOF
	await_daemon
	poke 5 saved "$T/b"
	cmp "$STORE/b" "$T/b"
}

@test "model: arrays and mirrors" {
	mount_ram profile=pva,bank=l2:size=256K
	local -A seeds=([auto]=0 [direct]=1 [copy]=2 [cached]=3)
	model array "${seeds[$ACCESS]}"
	model mirror "${seeds[$ACCESS]}" "$DEV"
	eventually assert_stat used -eq 0
}
