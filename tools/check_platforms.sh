#!/usr/bin/env bash
# Checks that the package resolves, with wheels, on the systems where nothing here runs it.
set -euo pipefail
cd "$(dirname "$0")/.."

resolves() {
  python -m uv pip compile --quiet --python-version 3.12 pyproject.toml --python-platform "$@" >/dev/null
  echo "Resolves on $*"
}
resolves windows --only-binary :all:
# What the README's test command installs.
MACOSX_DEPLOYMENT_TARGET=14.0 resolves aarch64-apple-darwin --extra tfds --group dev
resolves x86_64-manylinux_2_28 --extra cuda13 --group benchmark
