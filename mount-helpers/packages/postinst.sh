#!/bin/sh
# Nothing is restarted: that would unmount. A running daemon goes on as the version that it was.
set -e

# What prerm left for services that outlived an earlier removal.
units=/run/systemd/system
if [ -e $units/devmemfs@.service.kept ]; then
	rm -f $units/devmemfs@.service $units/devmemfs@.service.kept \
		$units/devmemfs@*.service.d/devmemfs-stores.conf
	rmdir $units/devmemfs@*.service.d 2>/dev/null || true
fi

if [ -d $units ]; then
	systemctl daemon-reload || true
fi
