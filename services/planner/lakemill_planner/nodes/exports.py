"""This module turns a model's `export` into its step's exports, and checks where they go."""

import posixpath
import re
from collections.abc import Iterable
from typing import Any

from lakemill.exports import file_export, place_of
from lakemill.hooks import SNAPSHOT_VARIABLE
from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.exports_pb2 import EXPORT_FORMAT_DUCKDB, EXPORT_FORMAT_POSTGRES, Export
from lakemill.v1.step_pb2 import Attachment, Output, Step
from lakemill_planner.config.exports import DUCKDB, POSTGRES
from lakemill_planner.memo import digest
from lakemill_planner.problems import BadValueError, Place, Report
from lakemill_planner.sql import policy
from lakemill_planner.sql.vetting import Scope

_SHEET_CHARACTERS = 31
_NOT_IN_SHEET = re.compile(r"[][:*?/\\\x00-\x1f]|^'|'$")


def declared(entry: dict[str, Any], output: Output) -> Export:
    """Makes the export of one entry that `config.exports` has read. Raises ValueError."""
    options = dict(entry)
    to, kind = options.pop("to"), options.pop("format")
    if kind in (DUCKDB, POSTGRES):
        export = _in_database(to, kind, options.get("table", ""), output)
    elif kind == "xlsx":
        export = file_export(to, kind)
        usual = _NOT_IN_SHEET.sub("_", output.name[:_SHEET_CHARACTERS])
        export.table = sheet = options.get("sheet", usual)
        if len(sheet) > _SHEET_CHARACTERS or _NOT_IN_SHEET.search(sheet):
            hint = f"Excel takes {_SHEET_CHARACTERS} characters, and none of [ ] : * ? / \\"
            raise BadValueError(f"cannot name a sheet {sheet!r}", hint)
    else:
        export = _in_files(to, kind, options)
    export.sql = f"FROM {Table.of(output.target).sql} AT (VERSION => getvariable('{SNAPSHOT_VARIABLE}'))"
    return export


def vet(step: Step, scope: Scope, place: Place, report: Report) -> None:
    """Makes each path absolute, refuses one that is closed to exports, and gives each export its hash."""
    for export in step.exports:
        with report.catching("export", place):
            if export.format != EXPORT_FORMAT_POSTGRES:
                path = policy.export_path(export.path, scope.folder, scope.settings)
                export.path = path.rstrip("/") if policy.is_url(path) else posixpath.normpath(path)
            elif not (scope.settings.local_files or export.path in scope.settings.export_locations):
                hint = "have this very URL listed in LAKEMILL_EXPORT_LOCATIONS"
                raise policy.refusal(f"exporting to {export.path!r}", hint)
        export.ClearField("hash")
        export.hash = digest(export.SerializeToString(deterministic=True))


def check_targets(steps: Iterable[tuple[Step, Place]], attachments: Iterable[Attachment], report: Report) -> None:
    """No two exports may replace each other, and none may write a file that the project's sessions hold open."""
    attached, owners = {each.location for each in attachments}, dict[str, str]()
    for step, place in steps:
        for export in step.exports:
            if (target := place_of(export)) in owners:
                message = f"{step.model} exports to {target}, and so does {owners[target]}"
                report.error("bad_export", message, place, "give each export a file or a table of its own")
            elif export.format == EXPORT_FORMAT_DUCKDB and export.path in attached:
                message = f"{step.model} exports to {export.path}, which the project attaches"
                report.error("bad_export", message, place, "DuckDB cannot write a file that is open: choose another")
            owners[target] = step.model


def _in_database(to: str, kind: str, table: str, output: Output) -> Export:
    if kind == DUCKDB and policy.is_url(to):
        raise BadValueError("cannot write a DuckDB file to a URL", "name a file on disk, or write Parquet")
    schema, _, name = table.rpartition(".")
    return Export(
        path=to,
        format=EXPORT_FORMAT_DUCKDB if kind == DUCKDB else EXPORT_FORMAT_POSTGRES,
        schema=schema.strip('"') or output.target.schema,
        table=name.strip('"') or output.target.name,
        description=output.description,
        column_descriptions={fold(each.name): each.description for each in output.columns if each.description},
    )


def _in_files(to: str, kind: str, options: dict[str, Any]) -> Export:
    is_folder = bool(options.get("partition_by") or options.get("per_thread_output"))
    keeps_others = options.pop("overwrite_or_ignore", False)
    options.pop("overwrite", None)
    if is_folder and policy.is_url(to) and not keeps_others:
        hint = "write one file, or set `overwrite_or_ignore: true` to replace its objects one by one"
        raise BadValueError("cannot replace a folder in S3 in one step", hint)
    if not re.fullmatch(r"[\w{}.-]*", options.get("filename_pattern", "")):
        raise BadValueError("cannot have this `filename_pattern`", "write a plain name, without a folder")
    export = file_export(to, kind, {name: _as_sql(value) for name, value in options.items()})
    export.adds_to_folder, export.clears_folder = is_folder and keeps_others, is_folder and not keeps_others
    return export


def _as_sql(value: object) -> str:
    if isinstance(value, list):
        return "*" if value == ["*"] else f"({', '.join(map(identifier, value))})"
    return literal(value) if isinstance(value, str) else str(value).lower()
