"""Reads the entries of `unit_tests` in property files, which are in dbt's format."""

import csv
import io
import re
from typing import Any, NamedTuple

from lakemill.tables import fold
from lakemill_planner.config import values
from lakemill_planner.config.files import text_of
from lakemill_planner.config.project import Project, UnitTestEntry
from lakemill_planner.config.yamltext import Block, as_block, refuse_unknown
from lakemill_planner.problems import Place, ProjectError, Report, did_you_mean
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.unit_tests.fixtures import Fixture

_FIELDS = ("name", "model", "given", "expect", "description", "overrides", "config", "versions")
_FIXTURE_FIELDS = ("rows", "format", "fixture")
_INPUT = re.compile(r"\s*(this|(ref|source)\s*\([^{}]*\))\s*")


class Overrides(NamedTuple):
    """Holds the values that a test gives to macros, variables and environment variables."""

    macros: dict[str, Any]
    vars: dict[str, Any]
    env_vars: dict[str, Any]


class Given(NamedTuple):
    """Holds the rows that stand in for one table."""

    # `this`, or a call of `ref` or `source`.
    input: str
    # Absent for a seed that keeps its own rows.
    fixture: Fixture | None
    place: Place


class Definition(NamedTuple):
    """Holds a unit test as it was written."""

    name: str
    model: str
    given: list[Given]
    expect: Fixture
    overrides: Overrides
    tags: list[str]
    # The versions of the model that it tests. None stands for a model that has no versions.
    versions: list[Any]
    place: Place


def read(entry: UnitTestEntry, renderer: Renderer, report: Report) -> Definition | None:
    """Returns None for a test that is disabled. Raises ProjectError and ValueError."""
    project, written = renderer.project, entry.block
    refuse_unknown(written, _FIELDS, "a unit test")
    if missing := [key for key in ("model", "expect") if written.get(key) is None]:
        raise ValueError(f"needs `{missing[0]}`")
    rendering = Rendering(report, written.place, is_snippet=True)
    block = written.with_values({key: _rendered(key, value, renderer, rendering) for key, value in written.items()})
    name, model = values.name(block["name"]), values.name(block["model"])
    level, path = ("unit_tests", *entry.folders, model, name), block.place.path
    layers = [
        *project.defaults_for(*level, path=path),
        block.block("config"),
        *project.overrides_for(*level, path=path),
    ]
    if rendering.failed or not values.flag({key: each[key] for each in layers for key in each}.get("enabled", True)):
        return None
    overrides = block.block("overrides")
    refuse_unknown(overrides, Overrides._fields, "`overrides`")
    return Definition(
        name,
        model,
        [_given(each, project) for each in _blocks(block, "given")],
        _fixture(block.block("expect"), project),
        Overrides(*(dict(overrides.block(key)) for key in Overrides._fields)),
        [tag for layer in layers for tag in values.names(layer.get("tags") or [])],
        _versions(block, model, project),
        block.place,
    )


def _versions(block: Block, model: str, project: Project) -> list[Any]:
    refuse_unknown(asked := block.block("versions"), ("include", "exclude"), "`versions`")
    known = {str(each.v): each.v for each in project.versions.values() if fold(each.name) == fold(model)}
    included, excluded = (values.names(asked.get(key) or []) for key in ("include", "exclude"))
    if unknown := [each for each in (*included, *excluded) if each not in known]:
        raise ProjectError("bad_value", f"{model} has no version {unknown[0]}", place=block.place_of("versions"))
    return [known[each] for each in included or known if each not in excluded] if known else [None]


def _rendered(key: str, value: Any, renderer: Renderer, rendering: Rendering) -> Any:
    return value if key == "description" else renderer.value(value, rendering)


def _blocks(block: Block, key: str) -> list[Block]:
    listed = block.get(key) or []
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise ProjectError("bad_value", f"`{key}` must be a list of mappings", place=block.place_of(key))
    return [as_block(each, block.place_of(key)) for each in listed]


def _given(block: Block, project: Project) -> Given:
    if not (found := _INPUT.fullmatch(str(block.get("input")))):
        hint = "write ref('model'), source('source', 'table') or this"
        raise ProjectError("bad_value", "`input` must name a table", hint, block.place_of("input"))
    rest = block.with_values({key: value for key, value in block.items() if key != "input"})
    refuse_unknown(rest, _FIXTURE_FIELDS, "a fixture")
    has_rows = rest.get("rows") is not None or rest.get("fixture") is not None
    return Given(found[1], _fixture(rest, project) if has_rows else None, block.place)


def _fixture(block: Block, project: Project) -> Fixture:
    refuse_unknown(block, _FIXTURE_FIELDS, "a fixture")
    rows, place, form = block.get("rows"), block.place, block.get("format")
    if block.get("fixture") is not None:
        name = values.name(block["fixture"])
        own = project.fixtures.get(project.package_of(place.path), {})
        if not (file := own.get(name)):
            hint = did_you_mean(name, own, f"add tests/fixtures/{name}.{form or 'csv'}")
            raise ProjectError(
                "unknown_fixture", f"there is no fixture named {name!r}", hint, block.place_of("fixture")
            )
        rows, place, suffix = text_of(file.path, file.content), Place(file.path, 1), file.path[-3:].lower()
        if (form := form or suffix) != suffix:
            raise ProjectError("bad_value", f"the fixture {file.path} is not in the format {form}", place=block.place)
    if form in (None, "dict") and isinstance(rows, list):
        return Fixture.of(_blocks(block, "rows"), place)
    if form == "csv" and isinstance(rows, str):
        return _from_csv(rows, place)
    if form == "sql" and isinstance(rows, str):
        return Fixture(place, sql=rows)
    hint = "give `rows` as a list of mappings, or as text with `format: csv` or `format: sql`"
    raise ProjectError("bad_value", f"the rows are not in the format {form or 'dict'}", hint, place)


def _from_csv(text: str, place: Place) -> Fixture:
    """As in dbt, blank lines are passed over, and an empty or missing cell is NULL."""
    try:
        header, *lines = [line for line in csv.reader(io.StringIO(text), strict=True) if line] or [[]]
    except csv.Error as error:
        raise ProjectError("bad_value", f"the rows are not valid CSV: {error}", place=place) from None
    names = [name.strip() for name in header]
    if len(set(map(fold, names))) < len(names) or not all(names):
        raise ProjectError("bad_value", "each column of the CSV header needs a name of its own", place=place)
    if long := next((line for line in lines if len(line) > len(names)), None):
        message = f"the row that starts with {long[0]!r} has more cells than the header"
        raise ProjectError("bad_value", message, "quote a value that holds a comma", place)
    rows = [{name: cell or None for name, cell in zip(names, line, strict=False)} for line in lines]
    return Fixture.of(rows, place, names)._replace(is_text=True)
