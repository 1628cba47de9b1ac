"""The one validator of a model's settings, whether they come from its header, `config()`, properties or a folder."""

import json
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import Any

from lakemill.tables import fold
from lakemill_planner.config import values
from lakemill_planner.config.columns import ColumnSpec, TestSpec, column_specs, constraint_specs, test_specs
from lakemill_planner.config.yamltext import Block, as_block, refuse_unknown
from lakemill_planner.dbt import fields as dbt_fields
from lakemill_planner.problems import Place, ProjectError, Report, closest, did_you_mean

# These hold SQL, and are rendered with the model.
TEMPLATES = ("delta_keys_sql", "loads_sql")

_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("name", "schema_name", "schema", "table_name", "database"), values.name),
    "decimal_separator": values.one_of(".", ","),
    **dict.fromkeys(("compute_profile", "delimiter", "date_format", "description", "owner", *TEMPLATES), values.text),
    **dict.fromkeys(("watermark", "load_key"), values.column),
    **dict.fromkeys(("unique_key", "partition_key", "merge_update_columns", "merge_exclude_columns"), values.columns),
    **dict.fromkeys(("enabled", "full_refresh", "deterministic"), values.flag),
    **dict.fromkeys(("tags", "depends_on"), values.names),
    **dict.fromkeys(("column_types", "env"), values.texts),
    "meta": values.mapping,
    "lookback": values.lookback,
    "layer": values.one_of("staging", "curated"),
    "materialized": values.one_of("view", "table", "incremental", "ephemeral"),
    "incremental_strategy": values.one_of("delete_insert", "insert_overwrite", "merge", "append"),
    "on_schema_change": values.one_of("fail", "append_new_columns", "sync_all_columns", "rebuild"),
}
_STRUCTURED = ("tests", "columns", "contract", "constraints", "outputs")
_SYNONYMS = {"alias": "table_name", "data_tests": "tests"}
FIELDS = frozenset({*_READERS, *_STRUCTURED, *_SYNONYMS})
_ADDING_UP = ("tags", "depends_on")
_MERGING = ("meta", "column_types", "env")


@dataclass
class Settings:
    place: Place
    given: dict[str, Any] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)
    # Under the user's names and in the user's spelling: a `unique_key` of one column is not yet a list.
    written: dict[str, Any] = field(default_factory=dict)
    tests: list[TestSpec] = field(default_factory=list)
    columns: dict[str, ColumnSpec] = field(default_factory=dict)
    enforce_contract: bool = False
    constraints: list[TestSpec] = field(default_factory=list)
    # A Python model's tables, each with the fields written under it.
    outputs: dict[str, Block] = field(default_factory=dict)

    def get(self, key: str, default: Any = None) -> Any:
        return self.given.get(key, default)

    def place_of(self, key: str) -> Place:
        return self.places.get(key, self.place)

    def for_templates(self) -> dict[str, Any]:
        defaults = {"enabled": True, "tags": [], "meta": {}, "alias": self.get("table_name")}
        return defaults | self.given | self.written

    def all_tests(self) -> list[TestSpec]:
        columns = self.columns.values()
        constraints = [*self.constraints, *(each for column in columns for each in column.constraints)]
        tests = [*self.tests, *(each for column in columns for each in column.tests)]
        return tests + constraints if self.enforce_contract else tests

    def to_json(self) -> str:
        contract = {"contract": {"enforced": True}} if self.enforce_contract else {}
        return json.dumps(self.given | contract, default=str, sort_keys=True, ensure_ascii=False)


def merge(layers: Iterable[Block], place: Place, report: Report, *, dbt: bool, own: Container[str] = ()) -> Settings:
    """Later layers are nearer to the model, and win. Tags, tests and `depends_on` add up.

    `own` holds the names of further fields, which a Python model reads.
    """
    settings = Settings(place)
    for layer in layers:
        for written in layer:
            try:
                if written in own and written not in FIELDS:
                    settings.given[written] = layer[written]
                elif dbt and _is_made_up(written, layer[written]):
                    settings.written[written] = layer[written]
                else:
                    _set(settings, layer, written, report, dbt)
            except ValueError as error:
                report.bad_value(written, error, layer.place_of(written))
            except ProjectError as error:
                report.add(error, layer.place_of(written))
    return settings


def _is_made_up(key: str, value: Any) -> bool:
    """A dbt project's own setting, which only shares its name with a field. It must not rename a table, or fail."""
    if key == "layer":
        return value not in ("staging", "curated")
    return key in ("name", "schema_name", "table_name") or (key == "owner" and not isinstance(value, str))


def _set(settings: Settings, layer: Block, written: str, report: Report, dbt: bool) -> None:
    key, place = written.replace("-", "_"), layer.place_of(written)
    key = _SYNONYMS.get(key, key)
    value = dbt_fields.translated(key, layer[written])
    settings.places[key] = place
    if key in _STRUCTURED:
        _set_structured(settings, key, value, place, dbt)
    elif key not in _READERS:
        _set_unknown(settings, written, value, place, report, dbt)
    elif value is None:
        settings.given.pop(key, None)
        settings.written.pop(written, None)
    else:
        value = _READERS[key](value)
        if key not in (*_ADDING_UP, *_MERGING, "materialized"):
            settings.written[written] = layer[written]
        if key in _ADDING_UP:
            value = list(dict.fromkeys([*settings.get(key, ()), *value]))
        elif key in _MERGING:
            value = settings.get(key, {}) | value
        elif key in ("schema", "schema_name"):
            settings.given.pop("schema_name" if key == "schema" else "schema", None)
        settings.given[key] = value


def _set_structured(settings: Settings, key: str, value: Any, place: Place, dbt: bool) -> None:
    if value is None:
        return
    if key == "tests":
        settings.tests += test_specs(value, place)
    elif key == "constraints":
        settings.constraints += constraint_specs(value, "", place)
    elif key == "columns":
        for column in column_specs(value, place, dbt=dbt):
            earlier = settings.columns.get(fold(column.name))
            settings.columns[fold(column.name)] = column.over(earlier) if earlier else column
    elif key == "contract":
        contract = as_block(values.mapping(value), place)
        refuse_unknown(contract, ("enforced", "columns", "alias_types"), "`contract`")
        settings.enforce_contract = values.flag(contract.get("enforced", settings.enforce_contract))
        _set_structured(settings, "columns", contract.get("columns"), contract.place_of("columns"), dbt)
    else:
        named = as_block(value if isinstance(value, dict) else dict.fromkeys(values.names(value)), place)
        settings.outputs = {values.name(name): named.block(name) for name in named}


def _set_unknown(settings: Settings, key: str, value: Any, place: Place, report: Report, dbt: bool) -> None:
    if dbt_fields.is_cosmetic(key, dbt=dbt):
        return
    dbt_fields.refuse_unsupported(key, value)
    if not dbt:
        hint = did_you_mean(key, FIELDS, "keep values of your own under `meta`")
        raise ProjectError("unknown_field", f"there is no field `{key}`", hint)
    # dbt lets a project make up settings of its own.
    if match := closest(key, FIELDS, cutoff=0.85):
        report.warn(
            "unknown_field", f"there is no field `{key}`, so it has no effect", place, f"did you mean {match!r}?"
        )
    settings.given[key] = json.loads(json.dumps(value, default=str, skipkeys=True))
