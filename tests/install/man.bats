#!/usr/bin/env bats
# The man pages against the code, in both directions.

load helpers

PAGES=$SOURCE/docs/man

# entries PAGE SECTION: the bold words that head the section's entries, without their arguments.
entries() {
	sed -n "/^\.SH $2\$/,/^\.SH /{/^\.TP/{n;p}}" "$PAGES/$1" |
		sed -E 's/^\\fB([^ ]*)\\fP.*/\1/; s/^\.BI ([^ =]*).*/\1/; s/^\.BR? //; s/\\-/-/g' |
		sed 's/"[^"]*"//g; s/()//' | tr -s ' ' '\n' | grep .
}

# same FILE FILE: they have the same lines, and some.
same() {
	sort -u "$1" >"$T/documented"
	sort -u "$2" >"$T/actual"
	assert -s "$T/actual"
	diff "$T/documented" "$T/actual"
}

@test "devmemfs(8) has the daemon's flags and options" {
	"$DEVMEMFS" --help >help
	same <(entries devmemfs.8 OPTIONS) <(sed -En '/^Device options/,$s/^  ([a-z_]+).*/\1/p' help)
	same <(entries devmemfs.8 FLAGS) <(cut -c -17 help | grep '^ *-' | grep -Eo -- '-[-a-zA-Z]+')
}

@test "the helpers' pages have their flags" {
	for name in mount umount; do
		letters=$(sed -n 's/.*getopt .* -o \([^ ]*\) -l help.*/\1/p' "$BUILD/$name.devmemfs")
		same <(entries $name.devmemfs.8 FLAGS) <(grep -o '[^:]' <<<"$letters" | sed 's/^/-/; $a--help')
	done
}

@test "devmemfs(7) has the files, verbs, attributes, facts and counters" {
	mount_store
	same <(entries devmemfs.7 FILES) <(ls -p)
	same <(entries devmemfs.7 COMMANDS) <(grep -Eo '^[a-z-]+' ctl)
	same <(entries devmemfs.7 INFO) <(cut -d ' ' -f 1 info)
	same <(entries devmemfs.7 STATS) <(cut -d ' ' -f 1 stats)
	same <(entries devmemfs.7 ATTRIBUTES) \
		<(sed -En 's/^\t\{ "([a-z0-9_]+)",.*/\1/p' "$SOURCE/fs/control/attributes.c")
}

exported() {
	nm --dynamic --defined-only "$BUILD/libdevmemfs.so.0" | grep -v PRIVATE | grep -Eo 'devmemfs_\w+'
}

# Each declaration of a function on a line, with no white space.
prototypes() {
	tr -d ' \t\n' | tr ';' '\n' | sed -E 's/.*[>{}]//' | grep -E 'devmemfs_\w+\('
}

@test "libdevmemfs(3) has the exported functions, as the header declares them" {
	same <(entries libdevmemfs.3 DESCRIPTION) <(exported)
	same <(sed -n '/^\.nf/,/^\.fi/s/^\.BI* //p' "$PAGES/libdevmemfs.3" | tr -d '"' | prototypes) \
		<(cc -E -P "$SOURCE/include/devmemfs.h" | prototypes)
}

@test "man finds a page for each installed program and function" {
	needs_program man
	make_here install PREFIX="$T/prefix"
	same <(find prefix/share/man/man3 -name 'devmemfs_*' -printf '%f\n' | sed 's/\.3$//') <(exported)
	for name in prefix/{bin,sbin}/* $(exported); do
		man -M prefix/share/man -w "${name##*/}"
	done
	man -M prefix/share/man -w 7 devmemfs
}

@test "every page renders without a warning, and refers only to pages of ours that exist" {
	needs_program man
	for page in "$PAGES"/*; do
		LC_ALL=C.UTF-8 MANWIDTH=80 man --warnings=w -l "$page" 2>warnings >text
		assert "$(<warnings)" = ''
		contains "$(<text)" NAME DESCRIPTION 'SEE ALSO'
		lexgrog "$page"
		while read -r other; do
			assert -e "$PAGES/$other"
		done < <(grep -Eo '[a-z.]*devmem[a-z]*\([1-8]\)' text | sed 's/(/./; s/)//')
	done
}
