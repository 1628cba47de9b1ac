"""Reads the `sources` of a property file. A table takes what it does not set from its source."""

import functools
import re
import string
from typing import Any

from lakemill.tables import Table, fold, identifier, literal
from lakemill.v1.step_pb2 import Freshness
from lakemill_planner import kinds
from lakemill_planner.config import values
from lakemill_planner.config.dbt_fields import refuse_unsupported
from lakemill_planner.config.fields import overlaid
from lakemill_planner.config.files import File
from lakemill_planner.config.owners import conventions_at, fields_at
from lakemill_planner.config.project import Project, Source
from lakemill_planner.config.relation import Relation
from lakemill_planner.config.yamltext import Block, as_block, as_data, refuse_unknown
from lakemill_planner.loading import project_file
from lakemill_planner.loading.project_file import setting
from lakemill_planner.problems import NOWHERE, ProjectError
from lakemill_planner.render.renderer import Renderer

_AS_FOR_MODELS = ("description", "tags", "tests", "data_tests", "columns")
_FIELDS = (
    *("name", "schema", "database", "identifier", "tables", "freshness", "loaded_at_field", "loaded_at_query"),
    *(
        "external_location",
        "formatter",
        "enabled",
        "config",
        "meta",
        "loader",
        "quoting",
        "external",
        "event_time",
        *_AS_FOR_MODELS,
    ),
)


def read(source: Block, file: File, renderer: Renderer) -> None:
    project, source_name = renderer.project, values.name(source["name"])
    package = project.package_of(file.path)
    if source.get("overrides"):
        project.source_overrides[values.name(source["overrides"]), source_name] = source
        return
    if package and (override := project.source_overrides.get((package.name, source_name))):
        source = _overridden(source, override)
    shared = _options(source, renderer)
    for table in source.named_blocks("tables"):
        name, own = values.name(table["name"]), _options(table, renderer)
        level = ("sources", *file.folders, source_name, name)
        defaults, overrides = (
            project.defaults_for(*level, path=file.path),
            project.overrides_for(*level, path=file.path),
        )
        options = functools.reduce(overlaid, (*defaults, shared, own, *overrides), Block())
        # The project's own sources are read first, and win over a package's of the same name.
        if not values.flag(options.get("enabled", True)) or (package and (source_name, name) in project.sources):
            continue
        if isinstance(shared.get("freshness"), dict) and isinstance(own.get("freshness"), dict):
            options["freshness"] = shared["freshness"] | own["freshness"]
        if "loaded_at_field" in own:
            options["loaded_at_query"] = own.get("loaded_at_query")
        schema, database, stored_name = options.get("schema"), options.get("database"), own.get("identifier")
        if conventions_at(project, file.path).sources_stay_put:
            schema, database = (setting(source, key, values.text, "", renderer) for key in ("schema", "database"))
            stored_name = setting(table, "identifier", values.text, "", renderer)
        target = Table(values.name(schema or source_name), values.name(stored_name or name))
        relation = _relation(target, values.text(database or project.database), options, project)
        described = {key: own[key] for key in _AS_FOR_MODELS if key in own} | {"tags": options.get("tags")}
        described["columns"] = with_descriptions(own.get("columns"), renderer)
        settings = fields_at(project, file.path, kinds.field_readers).merge(
            [table.with_values(described)], table.place, project.report
        )
        names = (source_name, name)
        written = as_data(options) | {"source_description": shared.get("description") or ""}
        project.sources[names] = Source(names, target, relation, settings, _freshness(options, relation), written)


def _overridden(source: Block, override: Block) -> Block:
    """Each field of the override replaces the package's, in the source and in the tables that both name."""
    changed = {table["name"]: table for table in override.named_blocks("tables")}
    tables = [table.with_values(table | changed.get(table["name"], {})) for table in source.named_blocks("tables")]
    fields = {key: value for key, value in override.items() if key != "overrides"}
    return source.with_values(source | fields | {"tables": tables})


def with_descriptions(columns: Any, renderer: Renderer) -> Any:
    """Columns with their descriptions and types rendered. Their tests are rendered later."""
    if not isinstance(columns, list):
        return columns
    return [_described(column, renderer) if isinstance(column, Block) else column for column in columns]


def _described(column: Block, renderer: Renderer) -> Block:
    keys = (key for key in ("description", "data_type") if key in column)
    texts = {key: project_file.described(column[key], column.place, renderer) for key in keys}
    return column.with_values(column | texts)


def _options(entry: Block, renderer: Renderer) -> Block:
    """dbt has moved these fields about: each may stand in the entry, or in its `config`."""
    if not conventions_at(renderer.project, entry.place.path).allows_unknown_fields:
        refuse_unknown(entry, _FIELDS, "a source")
    merged = overlaid(entry, entry.block("config"))
    query = {"loaded_at_query": merged.pop("loaded_at_query")} if "loaded_at_query" in merged else {}
    wanted = {key: value for key, value in merged.items() if key not in ("tables", "config")}
    return entry.with_values(project_file.rendered(entry.with_values(wanted), renderer) | query)


def _relation(table: Table, database: str, options: Block, project: Project) -> Relation:
    """dbt-duckdb's own fields may stand in `meta` too. What stands there fills in a location, and moves no table."""
    meta, sql = options.block("meta"), ""
    known = {**meta, **options, "identifier": table.name, "schema": table.schema, "database": database}
    known |= {key: meta[key] for key in ("name", "identifier", "schema", "database") if key in meta}
    refuse_unsupported("plugin", known.get("plugin"))
    if location := known.get("external_location"):
        sql = _filled(values.text(location), values.text(known.get("formatter", "newstyle")), known).strip()
        sql = sql if "(" in sql or sql.startswith("'") else literal(sql)
    elif any(fold(each.alias) == fold(database) for each in project.attachments):
        sql = f"{identifier(database)}.{table.sql}"
    event_time = values.column(options["event_time"]) if options.get("event_time") else ""
    return Relation(database, table.schema, table.name, sql, event_time=event_time)


def _filled(location: str, formatter: str, known: dict[str, Any]) -> str:
    """Not by `str.format`, which would let the text reach into Python's objects."""
    try:
        if formatter == "template":
            return string.Template(location).substitute(known)
        pattern = r"%(%)|%\((\w+)\)s" if formatter == "oldstyle" else r"([{}])\1|\{(\w+)\}"
        return re.sub(pattern, lambda found: found[1] or str(known[found[2]]), location)
    except KeyError as error:
        raise ProjectError("bad_value", f"`external_location` names {error}, which the source does not set") from None


def _freshness(options: dict[str, Any], relation: Relation) -> Freshness | None:
    if not options.get("freshness"):
        return None
    rules = values.mapping(options["freshness"])
    refuse_unknown(as_block(rules, NOWHERE), ("warn_after", "error_after", "filter"), "`freshness`")
    warn, error = (_seconds(rules.get(key)) for key in ("warn_after", "error_after"))
    query = re.sub(r"\{\{\s*this\s*\}\}", lambda _: str(relation), values.text(options.get("loaded_at_query") or ""))
    if not query and (column := options.get("loaded_at_field")):
        where = f" WHERE {values.text(rules['filter'])}" if rules.get("filter") else ""
        query = f"SELECT max({values.text(column)}) FROM {relation}{where}"
    if (warn is None and error is None) or (relation.sql and not query):
        return None
    return Freshness(loaded_at_sql=query, warn_after_seconds=warn, error_after_seconds=error)


def _seconds(limit: Any) -> float | None:
    """`{count: 6, period: hour}`, or `6 hours`."""
    if isinstance(limit, dict):
        limit = limit.get("count") is not None and f"{limit['count']} {limit.get('period')}"
    return values.duration(limit) if limit else None
