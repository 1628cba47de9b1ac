"""This module plans dbt-duckdb's `external` materialization, which here is a table with an export."""

from typing import Any

from lakemill.exports import ending_of
from lakemill.v1.exports_pb2 import Export
from lakemill.v1.step_pb2 import Output
from lakemill_planner.config import exports, values
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.project import Project
from lakemill_planner.kinds import KindRules
from lakemill_planner.nodes.draft import Draft
from lakemill_planner.nodes.exports import declared
from lakemill_planner.render.renderer import Rendering


class Rules(KindRules):
    """The file goes where dbt would put it, and is written with the same options of COPY."""

    def built_as(self, settings: Settings, project: Project) -> str:
        return "table"

    def own_exports(self, draft: Draft, output: Output) -> list[Export]:
        settings, project = draft.node.settings, draft.renderer.project
        # dbt renders these once more, so they may name `this`.
        rendering = Rendering(draft.node.report, settings.place, draft.this, settings.for_templates(), is_snippet=True)
        location, own_format, delimiter, written = (
            draft.renderer.value(settings.get(key), rendering) for key in ("location", "format", "delimiter", "options")
        )
        options = {name.lower(): _unquoted(value) for name, value in values.mapping(written or {}).items()}
        options |= {name: value for name, value in (("format", own_format), ("delimiter", delimiter)) if value}
        if not location:
            ending = "" if "partition_by" in options else f".{options.get('format', 'parquet')}"
            location = f"{project.target.get('external_root', '.')}/{output.target.name}{ending}"
        usual = ending_of(values.name(location))[0] or ("csv" if "delimiter" in options else "parquet")
        is_json = str(options.setdefault("format", usual)).lower() == "json"
        export = declared(exports.entry({**options, "to": location}, exports.DUCKDB_JSON if is_json else None), output)
        if is_json:
            export.ClearField("format")
            export.options = f"({', '.join(filter(None, ('FORMAT json', export.options[1:-1])))})"
        return [export]


def _unquoted(value: Any) -> Any:
    """dbt pastes each option into its COPY, so a value may come with the quotes or the parentheses of SQL."""
    if isinstance(value, str) and len(value) > 1 and value[0] + value[-1] in ("''", "()"):
        return value[1:-1].replace("''", "'")
    return value
