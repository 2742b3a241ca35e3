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
	py terminate_while_open "$DAEMON"
	await_daemon
	[[ -z ${STORED-} ]] || assert "$(peek 0 5 "$STORE/file")" = dirty
}
