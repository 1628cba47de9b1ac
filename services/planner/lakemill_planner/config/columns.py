"""Reads declared columns and tests, in the header's short forms and in dbt's long ones."""

from dataclasses import dataclass, field
from typing import Any

from lakemill.tables import identifier
from lakemill_planner.config import values
from lakemill_planner.config.conventions import Conventions
from lakemill_planner.config.yamltext import Block, as_block, as_data, refuse_unknown
from lakemill_planner.problems import Place, ProjectError

_LABELS = ("meta", "tags", "constraints", "quote", "granularity")
_COLUMN_FIELDS = (
    *("name", "type", "data_type", "description", "tests", "data_tests", "constraints"),
    *("quote", "meta", "tags", "config", "policy_tags", "granularity", "renamed_from"),
)


@dataclass(frozen=True)
class TestSpec:
    """Holds a test as it was declared, before it is rendered."""

    kind: str
    # As written: a name, or an expression. Empty for a test of the whole table.
    column: str
    # Its arguments and its settings.
    options: Block
    place: Place
    # The keys of those that stand under `config`.
    configured: frozenset[str] = frozenset()


@dataclass(frozen=True)
class ColumnSpec:
    """Holds a column as it was declared, with its tests."""

    name: str
    place: Place
    type: str = ""
    description: str = ""
    tests: list[TestSpec] = field(default_factory=list)
    # The tests that its `constraints` come to, which hold only under an enforced contract.
    constraints: list[TestSpec] = field(default_factory=list)
    renamed_from: str = ""
    # Its `meta`, `tags` and the like, as they were written. Only templates read them.
    labels: dict[str, Any] = field(default_factory=dict)

    def over(self, earlier: "ColumnSpec") -> "ColumnSpec":
        kind, description = self.type or earlier.type, self.description or earlier.description
        tests, constraints = earlier.tests + self.tests, earlier.constraints + self.constraints
        old = self.renamed_from or earlier.renamed_from
        return ColumnSpec(
            self.name, self.place, kind, description, tests, constraints, old, earlier.labels | self.labels
        )


def test_specs(value: Any, place: Place) -> list[TestSpec]:
    """`{column: [tests]}`, or a list of tests of the whole table."""
    if not isinstance(value, dict):
        return _tests_of("", value, place)
    by_column = as_block(value, place)
    return [test for key, tests in by_column.items() for test in _tests_of(key, tests, by_column.place_of(key))]


def column_specs(value: Any, place: Place, conventions: Conventions) -> list[ColumnSpec]:
    """`{name: type}`, `{name: {fields}}`, or a list of `- name: ...` entries."""
    if isinstance(value, dict):
        by_name = as_block(value, place)
        fields = {name: each if isinstance(each, dict) else {"type": each} for name, each in by_name.items()}
        return [_column(name, as_block(each, by_name.place_of(name)), conventions) for name, each in fields.items()]
    entries = Block({"columns": value}, place).named_blocks("columns")
    return [_column(entry["name"], entry, conventions) for entry in entries]


def constraint_specs(constraints: Any, column: str, place: Place) -> list[TestSpec]:
    tests = []
    for each in constraints if isinstance(constraints, list) else ():
        rule = as_block(values.mapping(each), place)
        columns = [column] if column else [identifier(name) for name in values.columns(rule.get("columns", []))]
        kind = rule.get("type")
        if kind in ("not_null", "primary_key"):
            tests += [TestSpec("not_null", name, Block(), rule.place) for name in columns]
        if kind in ("unique", "primary_key"):
            tests.append(TestSpec("unique", "", Block({"columns": columns}), rule.place))
        if kind == "check":
            tests.append(TestSpec("check", column, Block({"expression": rule.get("expression")}), rule.place))
        if kind == "foreign_key" and len(columns) == 1 and "to" in rule and rule.get("to_columns"):
            options = Block({"to": rule["to"], "field": values.names(rule["to_columns"])[0]})
            tests.append(TestSpec("relationships", columns[0], options, rule.place))
    return tests


def _column(written: Any, entry: Block, conventions: Conventions) -> ColumnSpec:
    if not conventions.allows_unknown_fields:
        refuse_unknown(entry, _COLUMN_FIELDS, "a column")
    name = values.column(written)
    tested = identifier(name) if entry.get("quote") else values.name(written)
    kind = values.text(entry.get("data_type") or entry.get("type") or "")
    description = values.text(entry.get("description") or "").strip()
    tests = [test for key in ("tests", "data_tests") for test in _tests_of(tested, entry.get(key), entry.place_of(key))]
    constraints = constraint_specs(entry.get("constraints"), tested, entry.place)
    old = entry.get("renamed_from") or entry.block("config").get("renamed_from")
    labels = {key: as_data(each[key]) for each in (entry, entry.block("config")) for key in _LABELS if each.get(key)}
    renamed_from = values.column(old) if old else ""
    return ColumnSpec(name, entry.place, kind, description, tests, constraints, renamed_from, labels)


def _tests_of(column: str, value: Any, place: Place) -> list[TestSpec]:
    if isinstance(value, dict):
        value = [as_block(value, place).with_values({key: each}) for key, each in value.items()]
    return [_test(column, each, place) for each in (value if isinstance(value, list) else [value]) if each is not None]


def _test(column: str, entry: Any, place: Place) -> TestSpec:
    if not isinstance(entry, dict):
        return TestSpec(values.name(entry), column, Block(place=place), place)
    block = as_block(entry, place)
    if "test_name" in block:
        kind, options = block["test_name"], block.with_values(block)
        del options["test_name"]
    elif len(block) == 1:
        [(kind, arguments)] = block.items()
        short = {"values" if kind == "accepted_values" else "columns": arguments}
        options = Block(short, block.place) if isinstance(arguments, list) else block.block(kind)
    else:
        raise ProjectError("bad_test", "a test has one name", "indent its arguments under the name", block.place)
    plain = {key: each for key, each in options.items() if key not in ("arguments", "config")}
    given = plain | options.block("arguments") | options.block("config")
    merged = options.with_values({key: as_data(each) for key, each in given.items()})
    column = values.text(merged.pop("column_name", column))
    return TestSpec(values.name(kind), column, merged, block.place, frozenset(options.block("config")))
