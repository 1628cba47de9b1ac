"""Writes the built-in tests as SQL. Each counts offending rows as dbt's test of that name does."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from lakemill.tables import identifier, literal
from lakemill_planner.config import values

_QUOTED = re.compile('"([^"]|"")+"')
_OPERATOR = re.compile(r"""[|(+*/,:'"<>=.[]| - |(?i:^case\b.*\bend$)""", re.DOTALL)


class Term(NamedTuple):
    """Holds what a test is about, which is a column or an expression."""

    sql: str
    # Empty for an expression.
    column: str

    @classmethod
    def of(cls, written: str) -> "Term":
        if _QUOTED.fullmatch(written) or not _OPERATOR.search(written):
            return cls(identifier(values.column(written)), values.column(written))
        return cls(f"({written}\n)", "")


class Check(NamedTuple):
    """Holds a test's query, and what lets it share one scan of the table with other tests."""

    sql: str
    # A condition that marks an offending row, where each row passes or fails by itself.
    offends: str = ""
    # For any other test, this writes the aggregate that counts failures, given a FILTER clause or nothing.
    aggregate: Callable[[str], str] | None = None


def not_null(rows: str, terms: list[Term], _arguments: dict[str, Any]) -> Check:
    offends = " OR ".join(f"{term.sql} IS NULL" for term in terms)
    return Check(f"SELECT * FROM {rows} WHERE {offends}", offends)


def unique(rows: str, terms: list[Term], _arguments: dict[str, Any]) -> Check:
    """One column's NULLs may repeat. In a key of several columns, NULL is a value like any other."""
    key = ", ".join(term.sql for term in terms)
    known, value = (f" WHERE {key} IS NOT NULL", key) if len(terms) == 1 else ("", f"row({key})")
    sql = f"SELECT {key}, count(*) AS n_records FROM {rows}{known} GROUP BY {key} HAVING count(*) > 1"
    return Check(sql, aggregate=lambda only: f"count({value}){only} - count(DISTINCT {value}){only}")


def accepted_values(rows: str, terms: list[Term], arguments: dict[str, Any]) -> Check:
    listed, quoted = arguments["values"], values.flag(arguments.get("quote", True))
    # With a NULL in the list, NOT IN would never be true.
    accepted = [values.text(each) for each in listed if each is not None] if isinstance(listed, list) else []
    if not accepted:
        raise ValueError("needs a list of `values`")
    offends = f"{terms[0].sql} NOT IN ({', '.join(map(literal, accepted) if quoted else accepted)})"
    sql = f"SELECT {terms[0].sql}, count(*) AS n_records FROM {rows} WHERE {offends} GROUP BY 1"
    return Check(sql, offends if quoted else "")


def relationships(rows: str, terms: list[Term], arguments: dict[str, Any]) -> Check:
    term, field = terms[0], Term.of(values.name(arguments["field"]))
    name = identifier(term.column or "value")
    child = f"(SELECT {term.sql} AS {name} FROM {rows} WHERE {term.sql} IS NOT NULL) AS child"
    parent = f"(SELECT {field.sql} AS key FROM {arguments['to']}) AS parent"
    return Check(f"SELECT child.{name} FROM {child} ANTI JOIN {parent} ON child.{name} = parent.key")


def check(rows: str, _terms: list[Term], arguments: dict[str, Any]) -> Check:
    return Check(f"SELECT * FROM {rows} WHERE NOT ({values.name(arguments['expression'])}\n)")


class BuiltIn(NamedTuple):
    """Holds the function that writes a built-in test, and the arguments that the test takes."""

    write: Callable[[str, list[Term], dict[str, Any]], Check]
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


BUILT_IN = {
    "not_null": BuiltIn(not_null, optional=("columns",)),
    "unique": BuiltIn(unique, optional=("columns",)),
    "accepted_values": BuiltIn(accepted_values, ("values",), ("quote",)),
    "relationships": BuiltIn(relationships, ("to", "field")),
    "check": BuiltIn(check, ("expression",)),
}
