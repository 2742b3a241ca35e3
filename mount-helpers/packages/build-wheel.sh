#!/bin/bash
# `make wheel`. It builds in a copy, since setuptools would pack whatever an earlier build left.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp --parents pyproject.toml client/python/devmemfs/{*.py,py.typed} "$work"

# Any Python makes the same wheel. With one that has recent tools, there is nothing to download.
flags=()
for python in "$PYTHON" /usr/bin/python3; do
	"$python" -c 'import setuptools.config.pyprojecttoml, pip, wheel' 2>/dev/null || continue
	PYTHON=$python flags=(--no-build-isolation --no-index)
	break
done
"$PYTHON" -m pip wheel --quiet --disable-pip-version-check --no-deps "${flags[@]}" \
	--wheel-dir "$BUILD/dist" "$work"
echo "$BUILD/dist/devmemfs-$VERSION-py3-none-any.whl"
