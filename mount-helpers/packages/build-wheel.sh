#!/bin/bash
# `make wheel`. It builds in a copy, since setuptools would pack whatever an earlier build left.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp --parents pyproject.toml client/python/devmemfs/{*.py,py.typed} "$work"

# With tools that are recent enough at hand, there is nothing to download.
flags=()
if "$PYTHON" -c 'import setuptools.config.pyprojecttoml, wheel' 2>/dev/null; then
	flags=(--no-build-isolation --no-index)
fi
"$PYTHON" -m pip wheel --quiet --disable-pip-version-check --no-deps "${flags[@]}" \
	--wheel-dir "$BUILD/dist" "$work"
echo "$BUILD/dist/devmemfs-$VERSION-py3-none-any.whl"
