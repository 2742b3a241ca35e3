#!/usr/bin/env bats
# What the GPU kit's ./run makes of failures, hangs, missing parts and want of time.

load helpers

CONFORMANCE=build/tests/memory/backends/conformance

# conformance_is LINE...: replaces that program with a script.
conformance_is() {
	printf '%s\n' '#!/bin/bash' "$@" >"$KIT/$CONFORMANCE"
}

# It leaves a process behind in a session of its own, and notes that one's id and its directory.
conformance_hangs() {
	conformance_is "trap '' TERM" 'echo "ok 1 - f.c:suite:before_the_hang: Passed"' \
		"setsid sleep 600 & echo \$! \$PWD >${T@Q}/hung" wait
}

assert_nothing_is_left() {
	local pid directory
	read -r pid directory <hung
	eventually is_gone "$pid"
	eventually test ! -e "${directory%/*}"
}

@test "with no GPU it exits 77, and every check is not run" {
	CUDA_VISIBLE_DEVICES='' kit 77 --out 'new/it is'
	T="$T/new/it is"
	assert "$(report '"\(.state) \(.exit_status) \(.emulated)"')" = 'no GPU 77 false'
	assert "$(report '[.stages[].checks[].result] | unique | .[]')" = 'not run'
	contains "$(cat "$T/report.md")" 'needs an NVIDIA GPU'
}

@test "a driver with no device is no GPU, and one that cannot start is a failure" {
	use_stand_in
	STAND_IN_CUDA_INIT_ERROR=100 kit 77
	STAND_IN_CUDA_INIT_ERROR=803 kit 1
	contains "$(report .problem)" 'cuInit gave error 803'
}

@test "the stand-in is never taken for a GPU, and a stage that the machine cannot run is no failure" {
	LD_LIBRARY_PATH=$BUILD/tests/stand-in kit 0 probes
	assert "$(report .emulated)" = true
	contains "$(checks 'not run')" 'the stand-in runs no kernels'
}

@test "a failure gives 1 and its reason as text, and the next stage runs" {
	conformance_is 'printf "not ok 1 - f.c:suite:it_breaks: a|b <i> \\033[2J \\377\\n1..1\\n"' 'exit 1'
	kit 1 --stand-in conformance probes
	assert "$(stages)" = 'conformance=failed, probes=passed'
	assert "$(checks failed)" = 'conformance: it breaks: a|b <i> \x1b[2J \xff (f.c)'
	contains "$(cat report.md)" '| it breaks | failed | a\|b \<i> '
}

@test "a test on a mount that fails is named with its command, and its neighbours run" {
	[[ -r /dev/fuse && -w /dev/fuse ]] || skip "needs access to /dev/fuse"
	needs_root
	file=tests/memory/backends/mounts.bats
	printf '@test "%s" {\n%s\n}\n' 'one (a.*)' true 'two' 'test 1 = 2' three 'skip why' >"$KIT/$file"
	jq --arg file "$file" '.suites = {($file): ["one (a.*)", "two", "three"]}' \
		"$KIT/manifest.json" >manifest && mv manifest "$KIT/manifest.json"
	kit 1 --stand-in mounts
	assert "$(checks failed)" = "mounts: backends: two: \`test 1 = 2' failed"
	assert "$(checks 'not run')" = 'mounts: backends: three: why'
	contains "$(checks passed)" 'backends: one (a.*): '
}

@test "a program that crashes, or says nothing, has failed" {
	conformance_is 'echo "ok 1 - f.c:suite:first: Passed"' 'kill -SEGV $$'
	kit 1 --stand-in conformance
	contains "$(checks failed)" 'killed by SIGSEGV'
	conformance_is 'exit 0'
	kit 1 --stand-in conformance
	contains "$(checks failed)" 'gave no result'
}

@test "a hang is a failure, leaves nothing behind, and the next stage runs" {
	conformance_hangs
	kit 1 --stand-in --minutes 0.3 conformance sharing
	contains "$(checks failed)" 'after its first 1 tests: it gave no result for'
	contains "$(checks passed)" 'conformance: before the hang' 'sharing: '
	assert_nothing_is_left
}

@test "the report of the stages so far survives SIGTERM and SIGKILL, and nothing else does" {
	conformance_hangs
	for signal in TERM:interrupted KILL:running; do
		rm -f hung
		FRAMEWORK_PYTHON=$PYTHON "$KIT/run" --stand-in machine conformance probes 3>&- 4>&- &
		eventually test -s hung
		kill -"${signal%:*}" $!
		refute wait $!
		assert "$(report .state)" = "${signal#*:}"
		matches "$(stages)" '^machine=passed, .* probes=not run$'
		assert_nothing_is_left
	done
}

@test "a stage that lacks a part of the kit gives 1 and names it, and the others run" {
	rm "$KIT/$CONFORMANCE"
	kit 1 --stand-in conformance probes
	assert "$(stages)" = 'conformance=not run, probes=passed'
	contains "$(checks 'not run')" "the kit lacks $CONFORMANCE"
	rm "$KIT/manifest.json"
	kit 1 --stand-in
	contains "$output" 'not a whole kit'
}

@test "too few minutes give 1, and no check fails for that" {
	kit 1 --stand-in --minutes 0.001
	assert "$(report '[.stages[].checks[].lacked] | index("time") != null')" = true
	assert "$(report '"\(.totals.failed) \(.totals.passed)"')" = '0 0'
}

@test "bad arguments give 1 and the cause, and no report" {
	for minutes in 0 -1 nan inf 8m; do
		exits_with 1 "minutes" "$KIT/run" --minutes="$minutes"
	done
	exits_with 1 "no stage is called 'mount'; there are machine, " "$KIT/run" mount
	touch file
	exits_with 1 'File exists' "$KIT/run" --out file
	assert ! -e report.json
}

@test "the manual has every stage" {
	while read -r stage; do
		contains "$(cat "$SOURCE/docs/gpu-kit.md")" "| \`$stage\` |"
	done < <("$KIT/run" --help | awk 'listed { print $1 } /^stages:/ { listed = 1 }')
	assert -n "$("$KIT/run" --help | grep '^  probes ')"
}
