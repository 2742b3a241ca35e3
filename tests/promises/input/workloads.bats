#!/usr/bin/env bats
# Ordinary uses that filesystems like this one get wrong.

load helpers

@test "a large file through a copy device leaves the page cache and the daemon's own memory bounded" {
	needs_program fincore
	local size=$((384 * M))
	[[ -z ${SOAK-} ]] || size=$((2 * G))
	(($(awk '/^MemAvailable/ { print $2 }' /proc/meminfo) * K > 2 * size)) || skip "needs more free memory"
	mount_ram "access=copy,size=$size"
	CAP_SECONDS=100 cap_daemon
	py $size <<-'EOF'
		noise = os.urandom(M)
		blocks = range(int(sys.argv[1]) // M)
		fd = os.open("buffers/f", os.O_WRONLY | os.O_CREAT)
		for i in blocks:
		    equal(os.write(fd, b"%8d" % i + noise[8:]), M)
		for flags in os.O_DIRECT, 0:
		    fd = os.open("buffers/f", os.O_RDONLY | flags)
		    equal(os.popen("fincore -nb -o RES buffers/f").read().strip(), "0")
		    for i in blocks:
		        assert os.pread(fd, M, i * M) == b"%8d" % i + noise[8:], i
	EOF
	is_uncached() { (($(fincore -nb -o RES "$1") == 0)); }
	eventually is_uncached buffers/f
}

@test "eight readers of one mapping at random get its bytes, and it is fetched once" {
	stored f $((16 * M))
	mount_store
	py <<-'EOF'
		import random
		expected = slurp(f"{T}/f")
		mapping = map_and_close("buffers/f")
		def read(seed):
		    page = ctypes.create_string_buffer(4 * K)
		    for at in random.Random(seed).sample(range(0, 16 * M, 4 * K), 1000):
		        # A call through ctypes lets the other threads run.
		        ctypes.memmove(page, ctypes.addressof(mapping) + at, 4 * K)
		        assert page.raw == expected[at : at + 4 * K], at
		in_parallel([lambda seed=seed: read(seed) for seed in range(8)])
	EOF
	assert_stat store_read_bytes -le $((16 * M))
}

@test "a download into a model cache works as on a disk, and its snapshot pins each blob once" {
	mount_store
	mkdir -p buffers/{.locks,blobs,refs,snapshots/{x,y}}
	random_file "$T/h" $((3 * M))
	exec {lock}>buffers/.locks/h.lock
	flock $lock
	refute flock -n buffers/.locks/h.lock true
	echo stale >buffers/blobs/h
	ln -s ../../blobs/h buffers/snapshots/x/f
	ln -s ../../blobs/h buffers/snapshots/y/f
	head -c "$M" "$T/h" >buffers/blobs/h.incomplete
	tail -c +$((M + 1)) "$T/h" >>buffers/blobs/h.incomplete
	mv buffers/blobs/h.incomplete buffers/blobs/h
	rm buffers/.locks/h.lock
	exec {lock}>&-
	cmp "$T/h" "$STORE/snapshots/x/f"
	ctl pin buffers/snapshots
	assert_stat pinned -eq $((3 * M))
	assert_attr pinned buffers/blobs/h -eq $((3 * M))
	cmp "$T/h" buffers/snapshots/y/f
}

@test "a model whose link is swapped in mid-load comes from one version" {
	mount_ram
	with_package <<-'EOF'
		import devmemfs
		from devmemfs import _load
		for version in "12":
		    os.mkdir(f"buffers/v{version}")
		    spit(f"buffers/v{version}/model.safetensors.index.json", b'{"weight_map":{"a":"a","b":"b"}}')
		    for name in "ab":
		        header = b'{"%s":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}' % name.encode()
		        spit(f"buffers/v{version}/{name}", len(header).to_bytes(8, "little") + header + version.encode())
		def publish(version):
		    os.symlink(version, "buffers/next")
		    os.rename("buffers/next", "buffers/current")
		attach_shard = _load._attach_shard
		_load._attach_shard = lambda *arguments: (attach_shard(*arguments), publish("v2"))[0]
		for path in "buffers/current", "buffers/current/model.safetensors.index.json":
		    publish("v1")
		    equal([t.tobytes() for t in devmemfs.load_file(path, "dlpack").values()], [b"1", b"1"])
	EOF
}
