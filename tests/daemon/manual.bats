# The manual against the tables in the code.

load ../common/helpers

DOCS=$SOURCE/docs

# in_manual PAGE NAME...: each name starts a piece of code in a table of that page.
in_manual() {
	local name
	assert $# -gt 5
	for name in "${@:2}"; do
		grep -Eq "^\|.*\`${name#./}[\`/ ]" "$DOCS/$1" || fail "$1 lacks $name" || return
	done
}

@test "the manual lists every option" {
	mapfile -t names < <("$DEVMEMFS" --help | sed -En '/^Device options/,$s/^  ([a-z_]+).*/\1/p')
	in_manual mounting.md "${names[@]}"
}

@test "the manual lists every verb, control file, counter and fact" {
	mount_ram
	mapfile -t names < <(grep -Eo '^[a-z-]+' ctl)
	in_manual commands.md "${names[@]}"
	mapfile -t names < <(cut -d ' ' -f 1 stats info)
	in_manual files.md ./* "${names[@]}"
}

@test "the manual lists every attribute" {
	mapfile -t names < <(sed -En 's/^\t\{ "([a-z0-9]+)",.*/\1/p' "$SOURCE/fs/control/attributes.c")
	in_manual files.md "${names[@]}"
}

@test "every link between the manual's pages leads somewhere" {
	local page link
	for page in "$DOCS"/*.md "$SOURCE/README.md"; do
		while read -r link; do
			assert -e "${page%/*}/$link"
		done < <(grep -Eo '\]\([^):#]+' "$page" | cut -c 3-)
	done
}
