"""Lakemill for Python programs: `Client` builds and runs projects, and `connect` opens the lake in DuckDB.

The package also holds the messages, in `v1`, and the helpers that every service shares. So the names here are imported
only at first use: the CLI starts without gRPC, and the catalog never loads DuckDB.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Client", "LakemillError", "Reason", "RunFailedError", "connect"]

if TYPE_CHECKING:
    from lakemill.connecting import connect
    from lakemill.errors import LakemillError, Reason
    from lakemill_cli.client import Client, RunFailedError
else:
    _MODULES = {
        "connect": "lakemill.connecting",
        "LakemillError": "lakemill.errors",
        "Reason": "lakemill.errors",
        "Client": "lakemill_cli.client",
        "RunFailedError": "lakemill_cli.client",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'lakemill' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
