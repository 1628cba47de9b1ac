"""Keeps the short-lived keys of an AWS role fresh.

httpfs renews them when S3 answers 403, or when it opens a file to read. But AWS answers an expired key with 400, and
the lake's files are read and written without that first request.
"""

import re
import time

import duckdb

from lakemill_common.lake_settings import LakeSettings

# AWS hands out no keys that have under five minutes left. Less would only cost more calls.
_RENEW_SECONDS = 60
_BAD_REQUEST = re.compile(r"\(HTTP (code )?400\b")


class RoleKeys:
    """The keys in one DuckDB instance. It does nothing where there is no role."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, settings: LakeSettings) -> None:
        self._connection, self._settings = connection, settings
        self._renewed_at = time.monotonic()

    def renew(self) -> None:
        """Call it outside a transaction, whose rollback would bring the old keys back."""
        if self._settings.uses_role and time.monotonic() - self._renewed_at > _RENEW_SECONDS:
            self._connection.execute(*self._settings.storage_sql())
            self._renewed_at = time.monotonic()

    def may_have_caused(self, error: BaseException) -> bool:
        """DuckDB does not pass on S3's reason, so any bad request may be one with expired keys."""
        is_from_s3 = self._settings.uses_role and isinstance(error, duckdb.HTTPException)
        return is_from_s3 and bool(_BAD_REQUEST.search(str(error)))
