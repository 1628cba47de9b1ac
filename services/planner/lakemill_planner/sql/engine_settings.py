"""Checks the settings of DuckDB that a profile, a project file or a hook gives."""

import functools
import re

import duckdb

from lakemill.tables import fold, identifier, literal
from lakemill_common.engine_options import EngineOptions
from lakemill_common.session_setup import DEFAULTS
from lakemill_planner.problems import ProjectError, did_you_mean
from lakemill_planner.sql import policy, scratch

# These change how fast a query runs or where it finds things, and not what it gives. The runner decides them.
_HARMLESS = re.compile(
    r"threads|worker_threads|memory_limit|max_memory|(max_)?temp_directory(_size)?|preserve_insertion_order"
    r"|(s3|http|azure|autoinstall|autoload|enable_progress|enable_object|enable_http|checkpoint|wal|extension)_\w+"
    r"|allow_\w+_extensions|\w+_extension_repository|custom_user_agent|home_directory"
    r"|max_expression_depth|arrow_large_buffer_size|external_threads|enable_external_file_cache|parquet_metadata_cache"
    r"|allocator_\w+|partitioned_write_\w+|ca_cert_file|force_download"
)
_SYNONYMS = {"null_order": "default_null_order"}
_UTC = ("utc", "etc/utc", "gmt")


def is_harmless(name: str) -> bool:
    return _HARMLESS.fullmatch(fold(name)) is not None


def checked(written: str, value: str | None, options: EngineOptions) -> tuple[str, str | None]:
    """Returns the setting's own name, and its value in the spelling that hashes use. Raises ProjectError."""
    name = _SYNONYMS.get(fold(written), fold(written))
    if name == "timezone" and fold(value or "") in _UTC:
        return name, DEFAULTS[name]
    if name not in options.settings:
        hint = did_you_mean(name, options.settings, "remove it, or have it listed in LAKEMILL_ALLOWED_SETTINGS")
        raise policy.refusal(f"the DuckDB setting `{written}`", hint)
    if value is not None and (objection := _objection(name, value)):
        raise ProjectError("bad_value", f"`{written}` cannot be {value!r}: {objection}")
    return name, fold(value) if value and fold(value) in ("true", "false") else value


def changed(settings: dict[str, str], name: str, value: str | None) -> dict[str, str]:
    """Returns the settings with one changed. One that has Lakemill's default is left out, and so is in no hash."""
    others = {key: each for key, each in settings.items() if key != name}
    return others if value is None or value == DEFAULTS.get(name) else others | {name: value}


@functools.lru_cache(maxsize=256)
def _objection(name: str, value: str) -> str:
    with scratch.connect() as connection:
        try:
            connection.execute(f"SET SESSION {identifier(name)} = {literal(value)}")
        except duckdb.Error as error:
            # An extension's setting is tried when a query is bound with that extension.
            return "" if "extension" in str(error) else str(error).partition("\n")[0].partition("Error: ")[2]
    return ""
