#!/bin/bash
# Run by systemd at boot and at each daemon-reload. Makes devmemfs@NAME.service start after the
# mounts that its stores are on, and save before they go.
set -u
shopt -s nullglob
export PATH=/usr/bin:/bin LC_ALL=C

# `make install` rewrites this line.
daemon=devmemfs

output=${1:?usage: devmemfs-generator DIRECTORY}

# Symbolic links are left alone, since the filesystems that they cross may not be there yet.
print_dependency() {
	local path
	IFS= read -rd '' path < <(realpath --zero --canonicalize-missing --no-symlinks -- "$1")
	if [[ $path == *[[:cntrl:]]* ]]; then
		printf 'devmemfs-generator: a unit cannot name the store %q\n' "$path" >&2
		return
	fi
	path=${path//\\/\\\\}
	path=${path//\"/\\\"}
	printf 'RequiresMountsFor="%s"\n' "${path//%/%%}"
}

for file in /etc/devmemfs/*.ini; do
	mapfile -d '' stores < <("$daemon" --stores "$file" /)
	((${#stores[@]})) || continue
	directory=$output/devmemfs@$(basename "$file" .ini).service.d
	mkdir -p "$directory"
	{
		printf '# Made by devmemfs-generator.\n[Unit]\n'
		for store in "${stores[@]}"; do
			print_dependency "$store"
		done
	} >"$directory/devmemfs-stores.conf"
done
