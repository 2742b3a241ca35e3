#!/usr/bin/env bats
# libdevmemfs from C, and as it is installed.

load helpers

calls() {
	stored f $((8 * M))
	mount_stored
	"$BUILD/tests/client/calls" "$1"
}

@test "the typed calls load, pin, save and drop" {
	calls caching
}

@test "the typed calls refuse bad arguments" {
	calls refusals
	assert "$(ls buffers)" = f
}

@test "the typed calls make views, mirrors and registered memory" {
	calls regions
}

@test "the typed calls make and bind a sparse array" {
	calls arrays
}

@test "a C program allocates a tensor and writes it in place" {
	calls attaching
	assert "$(cat "buffers/it's")" = written
}

@test "a C program attaches some ranges, and they sleep and wake" {
	calls sleeping
}

@test "the library exports the header's calls, each with a version, and needs only libc" {
	needs_program nm
	diff <(grep -oE '\bdevmemfs_[a-z_]+\(' "$SOURCE/include/devmemfs.h" | tr -d '(' | sort -u) \
		<(nm -D --defined-only "$BUILD/libdevmemfs.so" |
			sed -n '/@@DEVMEMFS_PRIVATE$/d; s/@@DEVMEMFS_[0-9.]*$//; s/.* T //p' | sort)
	refute grep -E 'fuse|xxhash|cuda' <(ldd "$BUILD/libdevmemfs.so")
}

@test "the manual names every call and every Python function" {
	while read -r name; do
		grep -qw "$name" "$SOURCE/docs/library.md" || fail "library.md lacks $name"
	done < <(grep -oE '\bdevmemfs_[a-z_]+' "$SOURCE/include/devmemfs.h" | sort -u)
	for name in $("$PYTHON" -BSc 'import devmemfs; print(*devmemfs.__all__)'); do
		grep -q "\`\(devmemfs\.\)\?$name\b" "$SOURCE/docs/python.md" || fail "python.md lacks $name"
	done
}

@test "once installed, the manual's program builds with pkg-config and the package imports" {
	MAKEFLAGS='' make -sC "$SOURCE" install-library install-python BUILD="$BUILD" \
		PREFIX="$T/prefix" PYTHON="$PYTHON"
	mount_device
	echo bytes >buffers/f
	# shellcheck disable=SC2016
	sed -n '/^```c$/,/^```$/{/^```$/q;/^```/!p}' "$SOURCE/docs/library.md" >"$T/program.c"
	read -ra flags < <(PKG_CONFIG_PATH=$T/prefix/lib/pkgconfig pkg-config --cflags --libs devmemfs)
	cc -std=c99 -Wall -Wextra -Werror -pedantic "$T/program.c" "${flags[@]}" -o "$T/program"
	contains "$(LD_LIBRARY_PATH=$T/prefix/lib "$T/program" buffers/f)" '6 bytes at'
	PYTHONPATH=$(echo "$T"/prefix/lib/python*/site-packages) LD_LIBRARY_PATH='' "$PYTHON" -BSc \
		'import devmemfs; print(devmemfs.attach("buffers/f").tobytes())' >"$T/attached"
	assert "$(<"$T/attached")" = "b'bytes\\n'"
}
