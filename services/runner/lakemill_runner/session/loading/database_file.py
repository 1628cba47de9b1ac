"""Finds the tables to copy from a DuckDB file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from lakemill.tables import Table, fold, literal
from lakemill_common.csvfile.options import bad_file
from lakemill_runner.session.unit_of_work import UnitOfWork


@contextlib.contextmanager
def attached(work: UnitOfWork, path: Path, target: Table) -> Iterator[dict[Table, str]]:
    """Gives a query for each table, by where it goes. Either part of `target` may be empty, to keep the file's own."""
    work.run(f"ATTACH {literal(str(path))} AS upload (TYPE duckdb, READ_ONLY)")
    try:
        listed = work.run(
            "SELECT schema_name, table_name, contains(sql, ' GENERATED ALWAYS AS') FROM duckdb_tables() "
            "WHERE database_name = 'upload'"
        )
        found = {Table(schema, name): is_generated for schema, name, is_generated in listed}
        wanted = [each for each in found if fold(target.name) in ("", fold(each.name))]
        # Reading one would run SQL that nothing has vetted.
        if computed := next((each for each in wanted if found[each]), None):
            raise bad_file(f"{computed} has a generated column: export it to Parquet instead")
        queries = {Table(target.schema or each.schema, each.name): f"FROM upload.{each.sql}" for each in wanted}
        if not wanted or len(queries) < len(wanted):
            tables = ", ".join(map(str, found)) or "none"
            problem = "two of its tables would get one name" if wanted else "it has no such table"
            raise bad_file(f"cannot load the database: {problem}. Its tables: {tables}")
        yield queries
    finally:
        work.run("DETACH upload")
