#!/usr/bin/env bats
# The properties in fuzz/, for each parser: under seeded mutation, or with SOAK under libFuzzer.

load helpers

# No mount is needed.
setup() { cd "$BATS_TEST_TMPDIR" || return; }
teardown() { :; }

# fuzz TARGET RUNS
fuzz() {
	local log=$BUILD/libfuzzer/$1.log
	timeout 300 "$BUILD/tests/promises/input/mutate" "$1" "$2" "$SEED"
	[[ -n ${SOAK-} ]] || return 0
	"$BUILD/tests/promises/input/mutate" "$1" .
	FUZZ_TARGET=$1 "$BUILD/libfuzzer/tests/promises/input/libfuzzer" . -seed="$SEED" -timeout=60 \
		-max_total_time="${FUZZ_SECONDS:-60}" -artifact_prefix="$BUILD/libfuzzer/$1-" \
		2>"$log" || fail "$(tail -n 60 "$log")" || return
	echo "# $1: $(grep '^Done' "$log")" >&3
}

@test "every target is run here" {
	diff <("$BUILD/tests/promises/input/mutate") \
		<(sed -n 's/.*{ fuzz \([a-z_]*\) .*/\1/p' "$BATS_TEST_FILENAME")
}

@test "a line means the same however it is typed, and any name can be quoted" { fuzz line 10000; }
@test "a script does the same wherever it is cut, and a failed batch nothing" { fuzz script 800; }
@test "a size is read exactly, or refused" { fuzz size 50000; }
@test "a shape is read exactly, and its size never overflows" { fuzz shape 50000; }
@test "options give a sound device or a sentence, and any value can be quoted" { fuzz options 5000; }
@test "an INI file gives sound devices or its bad line, however it is saved" { fuzz ini 3000; }
@test "config.cfg gives ports that work or its bad line, however it is saved" { fuzz linker_config 5000; }
@test "system_map.xml gives ports that work or its bad line, however it is saved" { fuzz system_map 5000; }
@test "bind records do what the same commands do, or nothing" { fuzz bind 1000; }
@test "any ioctl gets a sound reply, and changes no file without the right" { fuzz ioctl 1500; }
@test "a damaged checksum record is dropped, and a forged one stays within its file" { fuzz sums 1500; }
@test "the engine aligns what may be a safetensors file, and nothing else" { fuzz safetensors 50000; }

@test "the Python package takes a safetensors header that tiles its file, or gives FormatError" {
	local runs=${SOAK:+300000} said
	said=$(PYTHONPATH=$SOURCE/client/python "$PYTHON" -BS "$BATS_TEST_DIRNAME/fuzz/header.py" \
		"${runs:-3000}" "$SEED")
	[[ -z ${SOAK-} ]] || echo "# $said" >&3
}
