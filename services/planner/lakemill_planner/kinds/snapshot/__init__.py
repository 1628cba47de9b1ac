"""Plans snapshots, which keep every version of each row of their query, with the times between which it held."""

import json
import re
from typing import Any

import duckdb

from lakemill.tables import fold, identifier
from lakemill.tables import literal as literal
from lakemill.v1.step_pb2 import HARD_DELETES_IGNORE
from lakemill.v1.step_pb2 import HARD_DELETES_INVALIDATE as HARD_DELETES_INVALIDATE
from lakemill.v1.step_pb2 import VERSIONING_STRATEGY_CHECK as VERSIONING_STRATEGY_CHECK
from lakemill.v1.step_pb2 import HardDeletes as HardDeletes
from lakemill.v1.step_pb2 import Versioning as Versioning
from lakemill.v1.step_pb2 import VersioningStrategy as VersioningStrategy
from lakemill_common import storage, versioning
from lakemill_planner.config import values
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.files import FileKind
from lakemill_planner.config.yamltext import as_block as as_block
from lakemill_planner.config.yamltext import refuse_unknown as refuse_unknown
from lakemill_planner.kinds import table
from lakemill_planner.kinds.snapshot.settings import READERS
from lakemill_planner.memo import digest
from lakemill_planner.nodes.draft import Declaration, Draft
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import BadValueError as BadValueError
from lakemill_planner.problems import Place, Report
from lakemill_planner.problems import ProjectError as ProjectError
from lakemill_planner.problems import unsupported as unsupported
from lakemill_planner.render.adapter import Shape
from lakemill_planner.render.renderer import Renderer
from lakemill_planner.render.template import Template
from lakemill_planner.sql import ast as ast
from lakemill_planner.sql import scratch
from lakemill_planner.sql.text import is_balanced as is_balanced

# dbt's older names for where a snapshot is built. `target_schema` is the whole name, with no prefix.
_PLACES = {"target_schema": "schema_name", "target_database": "database"}
_FIELDS = (*(key for key in READERS if key != "unique_key"), *_PLACES)
_EXPRESSIONS = "expressions"
_TAKES_THE_CLOCK = re.compile(r"DATE|TIMESTAMP[\w ]*|VARCHAR")


def _as_written(value: Any) -> Any:
    """Other models may use these names for settings of their own, so they are checked only for a snapshot."""
    return json.loads(json.dumps(value, default=str, skipkeys=True))


class Rules(table.Rules):
    """A snapshot is a table that adds to its query's columns the ones that tell its versions apart."""

    fields, exclusive_fields = dict.fromkeys(_FIELDS, _as_written), _FIELDS
    file_kind, section = FileKind.SNAPSHOT, "snapshots"

    def read(self, declared: Declaration, renderer: Renderer) -> None:
        """A file may hold many snapshots, so each one's place is its own first line."""
        content, body = declared.file.content, declared.file.content.lstrip()
        declared.settings.place = place = Place(declared.file.path, content.count(b"\n") - body.count(b"\n") + 1)
        if re.match(rb"\{%[-+]?\s*snapshot\b", body):
            raise ProjectError("bad_template", "the snapshot is not closed", "end it with {% endsnapshot %}", place)
        super().read(declared, renderer)

    def settle(self, declared: Declaration) -> None:
        settings = declared.settings
        if settings.given.setdefault("materialized", "snapshot") != "snapshot":
            message = f"a snapshot cannot be materialized as {settings.get('materialized')!r}"
            declared.report.error("bad_snapshot", message, settings.place_of("materialized"), "remove `materialized`")
        super().settle(declared)

    def settle_place(self, settings: Settings, report: Report) -> None:
        for old, new in _PLACES.items():
            if settings.get(old):
                with report.catching(old, settings.place_of(old)):
                    settings.given[new], settings.places[new] = values.name(settings.get(old)), settings.place_of(old)

    def configure(self, draft: Draft) -> None:
        node, config = draft.node, draft.node.step.versioning
        if not draft.declared.body:
            return  # Its file could not be read, so its settings are not known.
        for key, read in READERS.items():
            with node.report.catching(key, node.settings.place_of(key)):
                read(config, node.settings)
        node.fingerprint = digest(node.fingerprint, config.SerializeToString())
        if not node.report.failed:
            expressions = filter(None, (*config.unique_key, config.updated_at, config.valid_to_current))
            named = (f"{versioning.enclosed(each)} AS value_{index}" for index, each in enumerate(expressions))
            query = Template("", [f"SELECT {', '.join(named)} FROM {node.tables[0].sql}"])
            planned = draft.render(query, node.settings.place_of("unique_key"), is_snippet=True)
            node.add(_EXPRESSIONS, ("versioning", "expressions_sql"), planned)

    def stored_shape(self, node: Node, columns: storage.Shape, report: Report) -> Shape | None:
        config, place = node.step.versioning, node.settings.place
        source = super().stored_shape(node, columns, report)
        # Only expressions that have been vetted are bound.
        if not (source and (vetted := node.statements.get(_EXPRESSIONS)) and vetted.query):
            return None
        if objection := versioning.objection(config, (name for name, _ in source)):
            report.error("bad_snapshot", objection, place)
            return None
        empty = ", ".join(f"NULL::{kind} AS {identifier(name)}" for name, kind in source)
        try:
            described = scratch.rows(f"DESCRIBE {versioning.first_versions(config, f'SELECT {empty}')}")
        except duckdb.CatalogException:
            return None  # It may call a macro of the lake, which only a run can.
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("\n\nLINE")[0].partition("Error: ")[2].split())
            message = f"`unique_key`, `updated_at` or `dbt_valid_to_current` does not fit the query: {cause}"
            report.error("bad_snapshot", message, node.settings.place_of("unique_key"))
            return None
        return tuple((name, kind) for name, kind, *_ in described)

    def check_columns(self, node: Node, shape: Shape, report: Report) -> None:
        config = node.step.versioning
        kind = {fold(name): kind for name, kind in shape}.get(fold(config.columns.valid_from))
        if kind and config.hard_deletes != HARD_DELETES_IGNORE and not _TAKES_THE_CLOCK.fullmatch(kind):
            message = f"a deletion takes effect at the time of the run, but `updated_at` is {kind}"
            hint = "make it a timestamp, or set `hard_deletes: ignore`"
            report.error("bad_snapshot", message, node.settings.place_of("updated_at"), hint)
