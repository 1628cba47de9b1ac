#!/bin/sh
# Fails when the committed code is not what the .proto files generate.
set -eu
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
scripts/generate-protos.sh "$fresh"
diff -r -x '*.proto' -x __init__.py -x __pycache__ "$fresh/lakemill/v1" protos/lakemill/v1 ||
    { echo "The generated code is stale: run 'make protos'." >&2; exit 1; }
