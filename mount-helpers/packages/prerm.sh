#!/bin/sh
# Nothing is stopped or unmounted.
set -e

rm -rf /usr/lib/python3/dist-packages/devmemfs/__pycache__
[ "$1" = remove ] || exit 0

mounts=$(findmnt --raw --noheadings --types fuse.devmemfs --output TARGET) || exit 0
printf 'devmemfs stays mounted, and saves when it is unmounted, on:\n%s\n' "$mounts"

# Without its unit, a service would be stopped in no order and killed after 90 s of saving. Copies
# under /run last until the next boot.
units=/run/systemd/system
[ -d $units ] && [ ! -e $units/devmemfs@.service ] || exit 0
touch $units/devmemfs@.service.kept
cp /lib/systemd/system/devmemfs@.service $units
for directory in /run/systemd/generator/devmemfs@*.service.d; do
	[ ! -d "$directory" ] || cp -r "$directory" $units
done
