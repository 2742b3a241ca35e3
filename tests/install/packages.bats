#!/usr/bin/env bats
# Each way of installing, on a machine that has no other devmemfs and cannot see the checkout.

load helpers

setup_file() {
	[[ -z ${SANDBOXED-} ]] || make_here uninstall
}

teardown_file() {
	[[ -z ${SANDBOXED-} ]] || make_here install
}

setup() {
	needs_sandbox
	common_setup
}

teardown() {
	common_teardown
	[[ -z ${DEB-} ]] || dpkg_here --purge devmemfs
}

needs_deb() {
	needs_program dpkg-shlibdeps
	DEB=$(cat "$BATS_FILE_TMPDIR/deb" 2>/dev/null || make_here deb | tee "$BATS_FILE_TMPDIR/deb")
}

# Indexing the machine's man pages would take longer than all the rest.
dpkg_here() {
	rm -f /var/lib/dpkg/info/man-db.postinst
	dpkg --log=/dev/null "$@" 3>&- 4>&-
}

# A virtual environment that borrows the system's pip, setuptools and wheel.
make_venv() {
	"$PYTHON" -c 'import setuptools, pip, venv, wheel' 2>/dev/null ||
		skip "needs pip, setuptools and wheel"
	"$PYTHON" -m venv --without-pip --system-site-packages venv
}

pip_install() {
	venv/bin/python -m pip install --quiet --no-index --no-build-isolation --no-cache-dir "$@"
}

# away COMMAND...: with no checkout, no build and nothing in the environment.
away() {
	# shellcheck disable=SC2016 # The inner shell expands them.
	env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin MNT="$MNT" STORE="$STORE" DEV="$DEV" \
		unshare --mount --propagation unchanged sh -ec \
		'mount -t tmpfs none "$1"; mount -t tmpfs none "$2"; shift 2; exec "$@"' \
		- "$BUILD" "$SOURCE" "$@" 3>&- 4>&-
}

main_job() {
	cp "$SOURCE"/tests/install/{main-job,main_job.py} .
	away ./main-job "$T/venv/bin/python"
}

@test "installed from the deb and the wheel, it does its main job" {
	needs_deb
	make_venv
	pip_install "$(make_here wheel)"
	dpkg_here --install "$DEB"
	main_job
	away "$PYTHON" -c 'import devmemfs; devmemfs._library.library()'
	assert -z "$(dpkg --verify devmemfs)"
	contains "$(dpkg-query -Wf '${Depends}' devmemfs)" libc6 libfuse3 libxxhash libexpat libmount \
		'fuse3 (>= 3.'
}

@test "installed with make install and pip from git, it does its main job" {
	make_venv
	git init -q --bare repository
	git=(git --git-dir=repository --work-tree="$SOURCE" -c user.name=test -c user.email=test@localhost)
	"${git[@]}" add --all
	"${git[@]}" commit -qm 'The working tree'
	pip_install "git+file://$T/repository"
	said=$(venv/bin/python -c 'import importlib.metadata as m; print("devmemfs", m.version("devmemfs"))')
	assert "$said" = "$("$DEVMEMFS" --version)"

	load=("$T/venv/bin/python" -c 'import devmemfs; devmemfs._library.library()')
	ldconfig
	exits_with 1 'cannot load libdevmemfs' away "${load[@]}"
	make_here install PREFIX="$T/prefix" PYTHONDIR=
	away env PATH="$T/prefix/bin" "${load[@]}"

	make_here install PYTHONDIR=
	main_job
	make_here uninstall
}

@test "an upgrade, a removal and a purge keep the mount, its data and its configuration" {
	needs_deb
	dpkg_here --install "$DEB"
	echo '[ram0]' >/etc/devmemfs/mine.ini
	mount8_store
	dirty_file "$DEV/buffers/f"
	first=$DAEMON
	PYTHONDONTWRITEBYTECODE='' "$PYTHON" -c 'import devmemfs'

	dpkg_here --install "$DEB"
	assert "$(info_of pid)" = "$first"
	umount "$MNT"
	is_gone "$first"
	cmp data "$STORE/f"

	mount8_store
	dirty_file "$DEV/buffers/g"
	mapfile -t files < <(dpkg --listfiles devmemfs | grep devmem | grep -v ^/etc)
	contains "$(dpkg_here --purge devmemfs)" 'stays mounted' "$MNT"
	assert -z "$(ls -d "${files[@]}" 2>/dev/null)"
	assert_stat dirty = $((3 * M))
	umount "$MNT"
	eventually is_gone "$DAEMON"
	cmp data "$STORE/g"
	rm /etc/devmemfs/mine.ini
}

@test "a service that outlives the package keeps its unit until the package is back" {
	needs_deb
	mountpoint -q /run/systemd || skip "needs /run/systemd"
	units=/run/systemd/system
	mkdir -p $units /run/systemd/generator
	# No manager runs here.
	mkdir bin
	printf '#!/bin/sh\necho "$*" >>%s/asked\n' "$T" | install /dev/stdin bin/systemctl
	PATH=$T/bin:$PATH

	dpkg_here --install "$DEB"
	printf '[ram0]\nstore = %s\n' "$STORE" >/etc/devmemfs/mine.ini
	/lib/systemd/system-generators/devmemfs-generator /run/systemd/generator
	mount8_store
	dpkg_here --remove devmemfs
	grep -x TimeoutSec=infinity $units/devmemfs@.service
	grep -F "$STORE" $units/devmemfs@mine.service.d/*
	dpkg_here --install "$DEB"
	assert -z "$(files_under $units)"
	assert "$(sort -u asked)" = daemon-reload
	umount "$MNT"
	rm -r /etc/devmemfs/mine.ini $units /run/systemd/generator
}

@test "lintian finds no fault in the deb" {
	[[ -n ${SOAK-} ]] || skip "slow: make soak-install runs it"
	needs_deb
	needs_program lintian
	lintian --allow-root --fail-on error,warning "$DEB"
}

@test "the Python package refuses a library of another version, and one that is not ours" {
	echo 'const char *devmemfs_version(void) { return "99.0.0"; }' | cc -shared -x c - -o newer.so
	echo 'int other;' | cc -shared -x c - -o other.so
	for pair in 'newer:is version 99.0.0' 'other:cannot load libdevmemfs'; do
		exits_with 1 "${pair#*:}" env DEVMEMFS_LIBRARY="$T/${pair%%:*}.so" \
			PYTHONPATH="$SOURCE/client/python" "$PYTHON" -BSc 'import devmemfs; devmemfs.pin(".")'
	done
}

@test "the two pyproject.toml files describe one package" {
	diff <(sed '1d; /^package-dir/d' "$SOURCE/pyproject.toml") <(sed 1d "$SOURCE/client/python/pyproject.toml")
}
