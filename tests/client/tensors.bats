#!/usr/bin/env bats
# load_file and save_file, with no framework. frameworks/ compares them with the stock ones.
# variants: RIG=ram,cuda-stand-in,cuda-gpu

load helpers

@test "a checkpoint whose data starts at any multiple of 8 is used in place, stored or written" {
	mount_stored
	client <<-'EOF'
		import warnings
		warnings.simplefilter("error")
		data = os.urandom(5 * M)
		header = {"a": described("F32", [M], 0, 4 * M), "b": described("F16", [M // 2], 4 * M, 5 * M)}
		for start in 8, 16, 248:
		    spit(f"{STORE}/cold{start}", safetensors(header, data, start))
		    spit(f"buffers/warm{start}", safetensors(header, data, start))
		    for name in f"cold{start}", f"warm{start}":
		        tensors = devmemfs.load_file(f"buffers/{name}", "dlpack")
		        equal(tensors["a"].tobytes() + tensors["b"].tobytes(), data)
		        equal(tensors["a"].address % 256, 0 if ON_GPU else start)
		        equal((tensors["b"].dtype, tensors["b"].writable), ("float16", False))
	EOF
}

@test "a poorly aligned tensor is copied, and is reported by name" {
	mount_device
	client <<-'EOF'
		import warnings
		header = {"odd": described("U8", [1], 0, 1), "next": described("F32", [2], 1, 9)}
		spit("buffers/f", safetensors(header, b"123456789"))
		with warnings.catch_warnings(record=True) as caught:
		    tensors = devmemfs.load_file("buffers/f", "dlpack")
		equal([warning.message.names for warning in caught], [("next",)])
		equal((tensors["next"].address % 256, tensors["next"].tobytes()), (0, b"23456789"))
	EOF
}

@test "a DLPack capsule keeps the attachment until it is dropped" {
	mount_device
	client <<-'EOF'
		devmemfs.alloc("buffers/f", dtype="float32", shape=(2, 3))
		for version in None, (1, 0):
		    with devmemfs.attach("buffers/f") as buffer:
		        equal((buffer.dtype, buffer.shape), ("float32", (2, 3)))
		        capsule = buffer.__dlpack__(max_version=version)
		    equal(stat_of("held"), 24)
		    equal(type(failure(buffer.tobytes)), ValueError)
		    del capsule
		    equal(stat_of("held"), 0)
	EOF
}

@test "a GPU's memory has the CUDA array interface, and the host's the buffer protocol" {
	mount_device
	client <<-'EOF'
		devmemfs.alloc("buffers/f", dtype="int16", shape=(2, 3))
		buffer = devmemfs.attach("buffers/f")
		equal(hasattr(buffer, "__cuda_array_interface__"), ON_GPU)
		if ON_GPU:
		    expected = {"version": 3, "shape": (2, 3), "typestr": "<i2", "data": (buffer.address, True)}
		    equal(buffer.__cuda_array_interface__, expected)
		    equal(type(failure(buffer.memoryview)), BufferError)
		else:
		    view = buffer.memoryview()
		    del buffer
		    equal((view.tolist(), view.readonly, stat_of("held")), ([[0] * 3] * 2, True, 12))
	EOF
}

@test "every shard is held, or none" {
	mount_stored size=26M
	client <<-'EOF'
		for name in "abc":
		    spit(f"{STORE}/{name}.safetensors", safetensors({name: described("U8", [9 * M], 0, 9 * M)}, bytes(9 * M)))
		def index(**weights):
		    spit("buffers/model.safetensors.index.json", json.dumps({"weight_map": weights}).encode())
		for weights, kind in [
		    ({"b": "b.safetensors", "c": "c.safetensors"}, OSError),
		    ({"b": "missing.safetensors"}, FileNotFoundError),
		    ({"other": "b.safetensors"}, devmemfs.FormatError),
		    ({"b": "../b.safetensors"}, devmemfs.FormatError),
		    ({"b": 1}, devmemfs.FormatError),
		]:
		    index(a="a.safetensors", **weights)
		    error = failure(devmemfs.load_file, "buffers", "dlpack")
		    equal((type(error), stat_of("held")), (kind, 0))
		index(a="a.safetensors", b="b.safetensors")
		tensors = devmemfs.load_file("buffers", "dlpack")
		equal(stat_of("held"), 18 * M + 512)
		del tensors["a"]
		equal(stat_of("held"), 9 * M + 256)
	EOF
}

@test "copy=True gives private tensors, which hold nothing" {
	mount_device
	client <<-'EOF'
		spit("buffers/f", safetensors({"a": described("U8", [4], 0, 4)}, b"same"))
		tensor = devmemfs.load_file("buffers/f", "dlpack", copy=True)["a"]
		store(tensor, 0, b"mine")
		equal((tensor.tobytes(), slurp("buffers/f")[-4:], stat_of("held")), (b"mine", b"same", 0))
	EOF
}

@test "save_file is durable, aligns what it can, and leaves attached readers the old file" {
	mount_stored
	client <<-'EOF'
		spit("buffers/odd", b"odd")
		spit("buffers/even", data := os.urandom(3 * M))
		sources = {name: devmemfs.attach(f"buffers/{name}") for name in ("odd", "even")}
		devmemfs.save_file({"odd": sources["odd"]}, "buffers/out")
		old = devmemfs.load_file("buffers/out", "dlpack")
		os.chmod("buffers/out", 0o640)
		devmemfs.save_file(sources, "buffers/out")
		equal(slurp(f"{STORE}/out")[256:], data + b"odd")
		equal((old["odd"].tobytes(), os.stat("buffers/out").st_mode & 0o777), (b"odd", 0o640))
		devmemfs.save_file(sources, f"{T}/outside")
		equal(slurp(f"{T}/outside"), slurp("buffers/out"))
	EOF
}

@test "a save that does not fit keeps the old file, and leaves nothing else" {
	mount_device size=16M
	client <<-'EOF'
		devmemfs.alloc("buffers/large", "10M")
		spit("buffers/out", b"old")
		error = failure(devmemfs.save_file, {"a": devmemfs.attach("buffers/large")}, "buffers/out")
		equal(error.errno, errno.ENOSPC)
		equal((sorted(os.listdir("buffers")), slurp("buffers/out")), (["large", "out"], b"old"))
	EOF
}

@test "alloc and the attribute take every dtype that the package has, also by PyTorch's name" {
	mount_device
	scene buffers every_dtype
}

@test "F4 loads and saves as pairs, and F6 is refused" {
	mount_device
	scene buffers four_bits
}

@test "DLPack gets version 1.1, and a null pointer for an empty tensor" {
	mount_device
	scene buffers dlpack
}

@test "a probe for an array interface that a buffer lacks raises nothing, and keeps nothing" {
	mount_device
	scene buffers probes
}

@test "a shard's copies are right, aligned and separate, and outlive each other" {
	mount_device
	scene buffers copies
}

@test "a shard's copies take one allocation and one wait" {
	needs_stand_in 'count of calls'
	mount_device
	scene buffers cost_of_copies
}
