"""Checks a model's settings, whether they come from its header, `config()`, properties or a folder."""

import copy
import json
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lakemill.kinds import materialized_as
from lakemill.tables import fold
from lakemill.v1.step_pb2 import Materialization
from lakemill_planner.config import dbt_fields, exports, hooks, table_layout, values
from lakemill_planner.config.columns import ColumnSpec, TestSpec, column_specs, constraint_specs, test_specs
from lakemill_planner.config.conventions import Conventions
from lakemill_planner.config.hooks import HookText
from lakemill_planner.config.yamltext import Block, as_block, as_data, refuse_unknown
from lakemill_planner.problems import Place, ProjectError, Report, closest, did_you_mean, unsupported

# What `materialized` may say: the registry's name for each kind but the checks, which are no models.
MATERIALIZATIONS = {
    kind.name: each
    for each in Materialization.values()
    if (kind := materialized_as(each)).name and not (kind.is_check or kind.is_hook)
}
# dbt-duckdb's `external` is planned by a module of its own, and built as a table.
MATERIALIZATIONS["external"] = MATERIALIZATIONS["table"]
ENGINES = ("duckdb", "spark")
# The fields of every model. Each kind's module adds its own.
_READERS: dict[str, values.Reader] = {
    **dict.fromkeys(("name", "schema_name", "schema", "table_name", "database", "renamed_from"), values.name),
    **dict.fromkeys(("compute_profile", "description", "owner"), values.text),
    **dict.fromkeys(("tags", "depends_on"), values.names),
    "enabled": values.flag,
    "event_time": values.column,
    "export": exports.read,
    "meta": values.mapping,
    **table_layout.READERS,
    "layer": values.one_of("staging", "curated"),
    "materialized": values.one_of(*MATERIALIZATIONS),
}
_STRUCTURED = ("tests", "columns", "contract", "constraints", "outputs", *hooks.FIELDS)
_SYNONYMS = {"alias": "table_name", "data_tests": "tests"}
_ADDING_UP = ("tags", "depends_on")
# Each of these names one of a few choices, and dbt has more of them than Lakemill.
_CHOICES = ("materialized", "incremental_strategy", "on_schema_change")
_MERGING = ("meta", "column_types", "env")
# As they are written, these too add up or merge from layer to layer.
_WRITTEN_ADDING_UP = (*_ADDING_UP, "packages", "pre_hook", "post_hook")
_WRITTEN_MERGING = (*_MERGING, "contract", "docs", "quoting", "grants")


@dataclass
class Settings:
    """Holds the merged and checked settings of one model or source, and where each was written."""

    place: Place
    given: dict[str, Any] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)
    # The fields as the user wrote them, for `config.get`: there a `unique_key` of one column is not a list.
    written: dict[str, Any] = field(default_factory=dict)
    # What `config.get` gives for the fields that nothing sets.
    unset: Mapping[str, Any] = field(default_factory=dict)
    tests: list[TestSpec] = field(default_factory=list)
    columns: dict[str, ColumnSpec] = field(default_factory=dict)
    enforce_contract: bool = False
    constraints: list[TestSpec] = field(default_factory=list)
    # A Python model's tables, each with the fields written under it.
    outputs: dict[str, Block] = field(default_factory=dict)
    # By their field. Those of all layers add up, the nearest last.
    hooks: dict[str, list[HookText]] = field(default_factory=dict)

    def get(self, key: str, default: Any = None) -> Any:
        return self.given.get(key, default)

    def place_of(self, key: str) -> Place:
        return self.places.get(key, self.place)

    def note_written(self, key: str, value: Any) -> None:
        self.written[key] = _combined(key, self.written.get(key, self.unset.get(key)), as_data(value))

    def for_templates(self) -> dict[str, Any]:
        defaults = {"enabled": True, "tags": [], "meta": {}, "alias": self.get("table_name")}
        unset = {key: copy.copy(value) for key, value in self.unset.items()}
        return unset | defaults | self.given | self.written

    def all_tests(self) -> list[TestSpec]:
        columns = self.columns.values()
        constraints = [*self.constraints, *(each for column in columns for each in column.constraints)]
        tests = [*self.tests, *(each for column in columns for each in column.tests)]
        return tests + constraints if self.enforce_contract else tests

    def to_json(self) -> str:
        contract = {"contract": {"enforced": True}} if self.enforce_contract else {}
        return json.dumps(self.given | contract, default=str, sort_keys=True, ensure_ascii=False)


class Fields:
    """Knows the fields that a project's models may set, and reads layers of them into `Settings`."""

    def __init__(self, readers: Mapping[str, values.Reader], conventions: Conventions) -> None:
        self._readers, self._conventions = {**_READERS, **readers}, conventions
        self.names = frozenset({*self._readers, *_STRUCTURED, *_SYNONYMS})

    def merge(self, layers: Iterable[Block], place: Place, report: Report, own: Container[str] = ()) -> Settings:
        """Later layers are nearer to the model, and win. Tags, tests and `depends_on` add up.

        `own` holds the names of further fields, which the model's code reads.
        """
        settings = Settings(place, unset=dbt_fields.DEFAULTS if self._conventions.settings_have_defaults else {})
        layers = list(layers)
        last = {key: layer for layer in layers for key in _CHOICES if key in layer}
        for layer in layers:
            for written in layer:
                if self._conventions.checks_only_final_values and last.get(written, layer) is not layer:
                    continue
                with report.catching(written, layer.place_of(written)):
                    # Only SQL has an engine, so a Python model may give that name a meaning of its own.
                    if written in own and (written not in self.names or written == "engine"):
                        settings.given[written] = layer[written]
                    elif self._conventions.allows_unknown_fields and _is_made_up(written, layer[written]):
                        settings.note_written(written, layer[written])
                    else:
                        self._set(settings, layer, written, report)
        return settings

    def _set(self, settings: Settings, layer: Block, written: str, report: Report) -> None:
        key, place = written.replace("-", "_"), layer.place_of(written)
        key = _SYNONYMS.get(key, key)
        value = dbt_fields.translated(key, layer[written])
        settings.places[key] = place
        if key == "materialized" and self._conventions.allows_unknown_fields and _is_custom(value):
            raise unsupported(f"the custom materialization {value!r}", f"use {', '.join(MATERIALIZATIONS)}")
        if key in _STRUCTURED:
            self._set_structured(settings, key, value, place)
            if key == "contract" and value:
                settings.note_written(key, value)
        elif key not in self._readers:
            self._set_unknown(settings, written, value, place, report)
            settings.note_written(written, value)
        elif value is None:
            settings.given.pop(key, None)
            settings.written.pop(written, None)
        else:
            value = self._readers[key](value)
            if key not in (*_ADDING_UP, "materialized"):
                settings.note_written(written, layer[written])
            if key in _ADDING_UP:
                value = list(dict.fromkeys([*settings.get(key, ()), *value]))
            elif key in _MERGING:
                value = settings.get(key, {}) | value
            elif key in ("schema", "schema_name"):
                settings.given.pop("schema_name" if key == "schema" else "schema", None)
            settings.given[key] = value

    def _set_structured(self, settings: Settings, key: str, value: Any, place: Place) -> None:
        if value is None:
            return
        if key == "tests":
            settings.tests += test_specs(value, place)
        elif key in hooks.FIELDS:
            settings.hooks[key] = [*settings.hooks.get(key, ()), *hooks.hook_texts(value, place)]
        elif key == "constraints":
            settings.constraints += constraint_specs(value, "", place)
        elif key == "columns":
            for column in column_specs(value, place, self._conventions):
                earlier = settings.columns.get(fold(column.name))
                settings.columns[fold(column.name)] = column.over(earlier) if earlier else column
        elif key == "contract":
            contract = as_block(values.mapping(value), place)
            refuse_unknown(contract, ("enforced", "columns", "alias_types"), "`contract`")
            settings.enforce_contract = values.flag(contract.get("enforced", settings.enforce_contract))
            self._set_structured(settings, "columns", contract.get("columns"), contract.place_of("columns"))
        else:
            named = as_block(value if isinstance(value, dict) else dict.fromkeys(values.names(value)), place)
            settings.outputs = {values.name(name): named.block(name) for name in named}

    def _set_unknown(self, settings: Settings, key: str, value: Any, place: Place, report: Report) -> None:
        is_lenient = self._conventions.allows_unknown_fields
        if key == "group":
            settings.given[key] = values.text(value or "")
        if key in dbt_fields.COSMETIC or (is_lenient and key in dbt_fields.STORAGE_HINTS):
            return
        dbt_fields.refuse_unsupported(key, value)
        if not is_lenient:
            hint = did_you_mean(key, self.names, "keep values of your own under `meta`")
            raise ProjectError("unknown_field", f"there is no field `{key}`", hint)
        if match := closest(key, self.names, cutoff=0.85):
            message = f"there is no field `{key}`, so it has no effect"
            report.warn("unknown_field", message, place, f"did you mean {match!r}?")
        settings.given[key] = json.loads(json.dumps(value, default=str, skipkeys=True))


def overlaid(earlier: Mapping[str, Any], later: Block) -> Block:
    """Makes one layer of two, before their fields are read."""
    combined = {key: _combined(key, earlier.get(key), value) for key, value in later.items()}
    return later.with_values({**earlier, **combined})


def _combined(key: str, earlier: Any, later: Any) -> Any:
    key = key.replace("-", "_")
    if key in _WRITTEN_ADDING_UP and earlier and later is not None:
        return [each for value in (earlier, later) for each in (value if isinstance(value, list) else [value])]
    if key in _WRITTEN_MERGING and isinstance(earlier, dict) and isinstance(later, dict):
        return later.with_values(earlier | later) if isinstance(later, Block) else earlier | later
    return later


def _is_custom(materialization: Any) -> bool:
    """A name that is close to one of Lakemill's is more likely mistyped."""
    return isinstance(materialization, str) and not closest(materialization.strip(), MATERIALIZATIONS)


def _is_made_up(key: str, value: Any) -> bool:
    """Whether it is a project's own setting that only shares a field's name. It must not rename a table, or fail."""
    if key == "batch_size":
        return str(value).lower() not in ("hour", "day", "month", "year")
    if key == "begin":
        return not re.match(r"\d{4}-\d\d-\d\d", str(value))
    if key == "export":
        return not exports.is_meant(value)
    if key == "engine":
        return value not in ENGINES
    if key == "env":
        return not isinstance(value, dict)
    if key == "depends_on":
        # dbt has no such setting, but a `ref` inside it makes the edge that its author wanted.
        return any(not isinstance(each, str) for each in (value if isinstance(value, list | tuple) else [value]))
    if key == "layer":
        return value not in ("staging", "curated")
    return key in ("name", "schema_name", "table_name") or (key == "owner" and not isinstance(value, str))
