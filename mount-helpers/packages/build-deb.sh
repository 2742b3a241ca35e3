#!/bin/bash
# `make deb`: packs what `make install` writes, for the release that it is built on. Needs no root.
set -euo pipefail
umask 022

type -P dpkg-shlibdeps >/dev/null || {
	echo 'make deb needs the package dpkg-dev' >&2
	exit 1
}

here=$(dirname "$(realpath "$0")")
dist=$(realpath -m "$BUILD/dist")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/devmemfs

version=${DEB_VERSION:-$VERSION}
maintainer="${DEBFULLNAME:-devmemfs} <${DEBEMAIL:-devmemfs@example.invalid}>"
: "${SOURCE_DATE_EPOCH:=$(git log -1 --format=%ct 2>/dev/null || date +%s)}"
export SOURCE_DATE_EPOCH

stage() {
	local libraries package=$root/usr/lib/python3/dist-packages/devmemfs
	libraries=/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)
	make -s install BUILD="$BUILD" DESTDIR="$root" PREFIX=/usr LIBDIR="$libraries" \
		HELPERDIR="$(realpath /sbin)" SYSTEMDDIR="$(realpath /lib)/systemd" \
		PYTHONDIR=/usr/lib/python3/dist-packages
	mkdir -p "$root/etc/devmemfs"
	ln -sfr "$root$libraries/libdevmemfs.so.0" "$package"

	programs=("$root"/usr/bin/* "$root$libraries/libdevmemfs.so.0")
	strip --strip-unneeded --remove-section=.comment --remove-section=.note "${programs[@]}"
}

add_documents() {
	local link documents=$root/usr/share/doc/devmemfs
	install -D -m 644 -t "$documents" README.md "$here/copyright"
	install -D -m 644 -t "$documents/docs" docs/*.md
	install -D -m 644 "$here/lintian-overrides" "$root/usr/share/lintian/overrides/devmemfs"
	gzip -9n <"$work/debian/changelog" >"$documents/changelog.gz"

	find "$root/usr/share/man" -type f -exec gzip -9n {} +
	find "$root/usr/share/man" -type l | while read -r link; do
		ln -s "$(readlink "$link").gz" "$link.gz"
		rm "$link"
	done
}

describe_source() {
	mkdir -p "$root/DEBIAN"
	{ echo "Maintainer: $maintainer" && cat "$here/control"; } >"$work/debian/control"
	cat >"$work/debian/changelog" <<-EOF
		devmemfs ($version) unstable; urgency=medium

		  * Built from the source tree by make deb.

		 -- $maintainer  $(date -uR -d "@$SOURCE_DATE_EPOCH")
	EOF
}

describe_package() {
	cd "$work"
	install -m 755 "$here/postinst.sh" "$root/DEBIAN/postinst"
	install -m 755 "$here/prerm.sh" "$root/DEBIAN/prerm"
	install -m 755 "$here/postrm.sh" "$root/DEBIAN/postrm"
	echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
	echo "libdevmemfs 0 devmemfs (>= $VERSION)" >"$root/DEBIAN/shlibs"
	(cd "$root" && find . -path ./DEBIAN -prune -o -type f -printf '%P\0' | sort -z |
		xargs -0 md5sum >DEBIAN/md5sums)
	dpkg-shlibdeps --warnings=0 -xdevmemfs "${programs[@]}"
	# The daemon uses what the libfuse of its build has, which Debian's symbol lists understate.
	dpkg-gencontrol -P"$root" -Vfuse:Version="$(pkg-config --modversion fuse3 | cut -d . -f 1-2)"
}

describe_source
stage
add_documents
describe_package
mkdir -p "$dist"
deb=$dist/devmemfs_${version}_$(dpkg --print-architecture).deb
dpkg-deb --root-owner-group --build "$root" "$deb" >/dev/null
echo "$deb"
