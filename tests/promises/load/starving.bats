#!/usr/bin/env bats
# Whoever makes room must not be kept at it for ever by those who fill it again.

load helpers

ACCESS=cuda STORED=1

# gives_up FUNCTION SIZE: of the Python package, on a file that needs a granule of its own.
gives_up() {
	for name in held pinned {0..7}; do
		random_file "$STORE/$name" $((60 * K))
	done
	random_file "$STORE/wanted" "$2"
	mount_device size=4M
	# Of the two granules, one is the held file's, and the other is shared by small files.
	PYTHONPATH=$SOURCE/client/python LD_LIBRARY_PATH+=:$BUILD py "$1" <<-'EOF'
		import devmemfs
		ended = threading.Event()

		def refill(name):
		    with open(f"buffers/{name}", "rb") as file:
		        while not ended.is_set():
		            os.pread(file.fileno(), 1, 0)

		with devmemfs.attach("buffers/held"):
		    devmemfs.pin("buffers/pinned")
		    for name in range(8):
		        threading.Thread(target=refill, args=[name]).start()
		    patience = threading.Timer(PATIENCE, ended.set)
		    patience.start()
		    try:
		        getattr(devmemfs, sys.argv[1])("buffers/wanted")
		        raise AssertionError("it fitted")
		    except OSError as error:
		        assert error.errno == errno.ENOSPC, error
		    finally:
		        patience.cancel()
		        ended.set()
	EOF
	assert_stat evictions -lt 1000
}

@test "an attach that cannot fit gives up, though readers refill what it evicts" {
	gives_up attach $((60 * K))
}

@test "a pin that cannot fit gives up, though readers refill what it evicts" {
	gives_up pin $((2 * M))
}
