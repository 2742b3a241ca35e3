#!/bin/sh
# Stores and the files in /etc/devmemfs are the user's, and outlast even a purge.
set -e

if [ "$1" = purge ]; then
	rm -f /etc/systemd/system/multi-user.target.wants/devmemfs@*.service
fi
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
