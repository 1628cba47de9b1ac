"""A DuckDB instance as Lakemill runs it: known extensions, UTC, and closed to what it need not reach."""

from collections.abc import Iterable

import duckdb

from lakemill.errors import LakemillError, Reason
from lakemill.extension_files import extension_file
from lakemill.tables import identifier, literal
from lakemill.v1.step_pb2 import Attachment
from lakemill_common import extensions
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.session_setup import DEFAULTS

# What a session sets for each step. A project can change only the settings that the operator lists.
_ADJUSTABLE: tuple[str, ...] = (
    "threads",
    "memory_limit",
    "max_temp_directory_size",
    "preserve_insertion_order",
    "file_search_path",
    "disabled_optimizers",
    "enable_external_file_cache",
    "parquet_metadata_cache",
    "enable_profiling",
)
# DuckDB sets this one itself, around a PIVOT that has no list.
_ADJUSTABLE += ("current_transaction_invalidation_policy",)


def connect(settings: LakeSettings, *, for_lake: bool = True) -> duckdb.DuckDBPyConnection:
    """One that will not open the lake is spared a quarter of a second, in which DuckDB checks two signatures."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            # Anyone can have a community extension signed.
            "allow_community_extensions": False,
            "allow_persistent_secrets": False,
            # The cache takes a file that was rewritten within the second, at the same size, for the old one.
            "enable_external_file_cache": False,
        }
    )
    # Else a missing table named `settings` would be read from the Python variable of that name.
    connection.execute("SET SESSION python_enable_replacements = false; SET enable_progress_bar = false")
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    for statement in (*settings.load_sql(for_lake), *settings.storage_sql()):
        connection.execute(statement)
    return connection


def load_extensions(connection: duckdb.DuckDBPyConnection, names: Iterable[str], settings: LakeSettings) -> None:
    """It must come before `confine`, and cannot be undone. Raises ExtensionError."""
    for name in names:
        connection.execute(f"LOAD {literal(extensions.file_of(name, settings.engine))}")


def attach_database(connection: duckdb.DuckDBPyConnection, attachment: Attachment, settings: LakeSettings) -> None:
    """Read-only. It must come before `confine`, after which DuckDB refuses to attach Postgres."""
    if not settings.local_files and attachment.location not in settings.allowed_locations:
        raise LakemillError(
            Reason.PERMISSION_DENIED,
            f"the database {attachment.alias!r} is not open to models here: "
            "ask the operator to list it in LAKEMILL_ALLOWED_LOCATIONS",
        )
    alias, location = identifier(attachment.alias), literal(attachment.location)
    if attachment.type == "postgres":
        connection.execute(f"LOAD {literal(extension_file('postgres_scanner'))}")
        # Unless it is given a secret, DuckDB looks for one on disk, and fails because that storage is off.
        secret = f"attachment_{attachment.alias.encode().hex()}"
        connection.execute(f"CREATE OR REPLACE SECRET {secret} (TYPE postgres, URI {location})")
        connection.execute(f"ATTACH '' AS {alias} (TYPE postgres, SECRET {secret}, READ_ONLY)")
    else:
        connection.execute(f"ATTACH {location} AS {alias} (TYPE duckdb, READ_ONLY)")


def confine(connection: duckdb.DuckDBPyConnection, settings: LakeSettings, scratch: Iterable[str] = ()) -> None:
    """The second line of defence. The planner's check of each query is the first, and closes the rest."""
    places = [settings.data, *settings.allowed_locations, *scratch, *(["/"] if settings.local_files else [])]
    places += settings.export_locations
    configs = (*_ADJUSTABLE, *DEFAULTS, *settings.engine.settings)
    # A listed location may be a single file.
    lists = {"allowed_directories": places, "allowed_paths": settings.allowed_locations, "allowed_configs": configs}
    for name, allowed in lists.items():
        connection.execute(f"SET {name} = [{', '.join(map(literal, allowed))}]")
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
