#!/usr/bin/env bats
# Under a sanitizer, this also shows that the daemon frees what the kernel never closed.
# variants: ACCESS=direct,copy,cached,cuda STORED=,1

load helpers

@test "SIGTERM ends the daemon cleanly while every kind of thing is open" {
	mount_device size=16M
	mkdir buffers/directory
	random_file buffers/file $((300 * K))
	random_file buffers/removed $((300 * K))
	ctl pin buffers/file
	ctl view regions/view from=buffers/file
	py "$DAEMON" <<-'EOF'
		import select, signal
		listings = [os.scandir(path) for path in ("..", ".", "buffers", "regions")]
		for listing in listings:
		    next(listing)
		os.open("buffers/directory", os.O_RDONLY)
		os.read(os.open("jobs", os.O_RDONLY), 100)
		os.write(os.open("ctl", os.O_WRONLY), b"begin\nalloc buffers/new size=4K\n")
		maps = [
		    mmap.mmap(os.open(path, os.O_RDWR), 0)
		    for path in ("buffers/file", "buffers/removed", "regions/view")
		]
		os.unlink("buffers/removed")
		maps[0][:5] = b"dirty"
		daemon = os.pidfd_open(int(sys.argv[1]))
		signal.pidfd_send_signal(daemon, signal.SIGTERM)
		select.select([daemon], [], [])
	EOF
	await_daemon
	[[ -z ${STORED-} ]] || assert "$(peek 0 5 "$STORE/file")" = dirty
}
