#!/bin/sh
# Writes the Python code of every .proto file under the given folder (default: beside the .proto files).
set -eu
out=${1:-protos}
PATH="$PWD/.venv/bin:$PATH"
python -m grpc_tools.protoc -I protos --python_out="$out" --mypy_out="quiet:$out" protos/lakemill/v1/*.proto
python -m grpc_tools.protoc -I protos --grpc_python_out="$out" --mypy_grpc_out="quiet:$out" \
    $(grep -l '^service ' protos/lakemill/v1/*.proto)
