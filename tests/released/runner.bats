#!/usr/bin/env bats
# run.py itself.

load helpers

EXAMPLE='the example of from-qnn.md works'

# with_exceptions LINE...
with_exceptions() {
	printf '%s\n' "$@" >"$T/exceptions"
	"$PYTHON" -B "$BATS_TEST_DIRNAME/run.py" --exceptions="$T/exceptions" regions/manual.bats
}

@test "an exception that matches no test, or gives no reason, is an error" {
	exits_with 1 ':2: matches no test' with_exceptions '' "regions/manual.bats | $EXAMPLE! | why"
	exits_with 1 ':1: matches no test' with_exceptions 'regions/absent.bats | * | why'
	exits_with 1 ':1: matches no test' with_exceptions 'regions/manual.bats ACCESS=copy | * | why'
	exits_with 1 ':1: not FILE' with_exceptions "regions/manual.bats | $EXAMPLE"
}

@test "an exception skips its test with its reason, and the others meet today's daemon" {
	mkdir -p build/released
	cp -P "$BUILD"/{libdevmemfs.so,libdevmemfs.so.0,devmemctl,mount.devmemfs,umount.devmemfs} build
	cp /bin/false build/devmemfs
	ln -s "$RELEASE" build/released
	needs_root
	BUILD=$T/build run with_exceptions "regions/manual.bats | $EXAMPLE | it was wrong"
	assert "$status" -eq 1
	contains "$output" "$EXAMPLE # skip it was wrong"
	assert "$(awk -f "$SOURCE/.ci/count.awk" <<<"$output")" = '0 passed, 3 failed, 1 skipped'
}

@test "without the history, it says that it skips" {
	mkdir -p tarball/tests
	cp -r "$BATS_TEST_DIRNAME" tarball/tests
	GIT_CEILING_DIRECTORIES=$T exits_with 0 '# skip needs commit' \
		"$PYTHON" -B tarball/tests/released/run.py
}
