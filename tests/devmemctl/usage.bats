#!/usr/bin/env bats
# Help, completion, installing, and the manual against the tables in the code.

load helpers

@test "a mistake on the command line gives one sentence and status 2" {
	exits 2 'did you mean prefetch?' perfetch f
	exits 2 'did you mean status?' stat
	exits 2 'see devmemctl --help' xyzzy
	exits 2 'no command'
	exits 2 'unknown option --frob' status --frob
	exits 2 'did you mean async?' pin f --asnyc
	exits 2 'the syntax is: evict PATH [RANGE]' evict f async
	exits 2 'pin needs a path' pin async
	exits 2 'above 0' top -n 0
	exits 2 'seconds from' top -d nan
	exits 2 'needs a value' top --count
	exits 2 'is for top' status -n 1
	json_is '.ok == false and .errno == "EINVAL"' top -n x
	exits 0 "$("$DEVMEMFS" --version | sed s/devmemfs/devmemctl/)" --version
	refute devmemctl --help >/dev/full
}

@test "help and completion have the verbs that ctl lists, and the keys that the parser takes" {
	mount_ram
	help=$(devmemctl --help)
	while read -r verb syntax; do
		contains "$help" "  $verb " "${syntax#*# }"
		syntax=${syntax%%  *}
		[[ $syntax != PATH\ * ]] || exits 0 "$verb PATH...${syntax#PATH}" "$verb" --help
		devmemctl --complete "$verb"
	done < <(grep -Ev '^(#|begin|end)' ctl) >"$T/offered"
	diff <(sed -En 's/^([a-z][a-z_-]*)=?$/\1/p' "$T/offered" | sort -u) \
		<(sed -En 's/^\tKEY\([^"]*"([a-z_-]+)".*/\1/p' "$SOURCE/include/dm/verbs.h" | sort -u)
}

@test "bash completes commands, paths, keys and values" {
	mkdir -p work/data
	touch 'work/my model' work/llama:7b
	cd work
	py completion "$SOURCE/client/devmemctl/completion.bash"
}

@test "once installed under any prefix, it finds its library, also after a move" {
	MAKEFLAGS='' make -sC "$SOURCE" install-cli install-library BUILD="$BUILD" \
		PREFIX="$T/a" LIBDIR="$T/a/lib/deeper"
	mv a b
	contains "$(ldd b/bin/devmemctl)" "$T/b/bin/../lib/deeper/libdevmemfs.so.0"
	b/bin/devmemctl --version
	assert -s b/share/bash-completion/completions/devmemctl
}

@test "the manual and the man page have every command, syntax, option and metric" {
	needs_program jq
	mount_ram
	roff=$(sed -E 's/\\f[BIRP]|\\&//g; s/\\-/-/g' "$SOURCE/docs/man/devmemctl.1")
	mapfile -t syntaxes < <(devmemctl --json help | jq -r '.commands[] | "\(.name) \(.syntax)"')
	mapfile -t names < <(devmemctl --complete | grep '^--' | tr -d =)
	mapfile -t metrics < <(devmemctl metrics | awk '$2 == "TYPE" && $4 != "untyped" { print $3 }')
	assert ${#syntaxes[@]} -gt 20 -a ${#names[@]} -gt 5 -a ${#metrics[@]} -gt 15
	contains "$roff" "${syntaxes[@]}" "${names[@]}" "${metrics[@]}"
	contains "$(<"$SOURCE/docs/devmemctl.md")" "${names[@]}" "${metrics[@]}"
	for syntax in "${syntaxes[@]}"; do
		grep -q "\`${syntax%% *}[\` ]" "$SOURCE/docs/devmemctl.md" || fail "the manual lacks $syntax"
	done
}

@test "the manual's example prints what it says" {
	needs_access direct
	follow devmemctl.md
}
