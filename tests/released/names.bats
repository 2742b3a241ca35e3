#!/usr/bin/env bats
# Names may be added, but none that was released goes. The release's own tests of this allow no
# addition, and so are among the exceptions.

load helpers

# none_is_gone COMMAND...: today it prints every line that it prints for the release.
none_is_gone() {
	released "$@" >"$T/released"
	"$@" >"$T/today"
	assert "$(wc -l <"$T/released")" -gt 10
	refute grep -vxFf "$T/today" "$T/released"
}

options() {
	"$DEVMEMFS" --help | sed -En '/^Device options/,$s/^  ([a-z_]+).*/\1/p'
}

device_names() {
	mount_store
	ls
	grep -Eo '^[a-z-]+' ctl
	cut -d ' ' -f 1 stats info
	DEVMEMCTL_ROOT=$T "$BUILD/devmemctl" metrics | grep '^# TYPE'
	unmount_fs
}

symbols() {
	nm -D --defined-only "$BUILD/libdevmemfs.so.0" | sed -n '/PRIVATE/d; s/@@/@/; s/.* T //p'
}

python_names() {
	PYTHONPATH=$SOURCE/client/python "$PYTHON" -BSc \
		'import devmemfs; print(*devmemfs.__all__, sep="\n")'
}

@test "no option, control file, verb, counter, fact or metric is gone" {
	none_is_gone options
	none_is_gone device_names
}

@test "no command or option of devmemctl is gone" {
	# shellcheck disable=SC2016
	none_is_gone eval '"$BUILD/devmemctl" --complete'
}

@test "no symbol of the library, or name of the Python package, is gone" {
	needs_program nm
	none_is_gone symbols
	none_is_gone python_names
}

@test "the released C program compiles against today's header" {
	cc -fsyntax-only -Wall -Werror -D_GNU_SOURCE -I"$SOURCE/include" \
		"$RELEASE/tests/client/tools/calls.c"
}
