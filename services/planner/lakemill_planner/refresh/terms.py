"""Defines terms, which are expressions whose names have been resolved, so that they can be compared and moved."""

import functools
import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import duckdb

from lakemill_planner.refresh import trees
from lakemill_planner.sql import scratch
from lakemill_planner.sql.ast import Tree

_INTEGERS = frozenset({"TINYINT", "SMALLINT", "INTEGER", "BIGINT"})
# Two values of these types are equal only if they are the same. That is not so of 0.0 and -0.0, or a month and 30 days.
_EXACT = re.compile(
    r"BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|DECIMAL\(\d+,\d+\)|VARCHAR|BLOB|UUID|DATE|TIME"
    r"|TIMESTAMP(_S|_MS|_NS| WITH TIME ZONE)?"
)


class Columns(Protocol):
    """Is what a term needs to know of the relation whose column it names."""

    def type_of(self, index: int) -> str: ...

    def read(self, index: int) -> None: ...


@dataclass(frozen=True)
class Column:
    """Names a column of one relation, by its position."""

    relation: Columns
    index: int


@dataclass(frozen=True)
class Operation:
    """Is a function of its operands alone, such as a cast or a comparison. A constant has no operands."""

    # Its node as JSON, with a numbered slot for each operand.
    node: str
    operands: tuple["Term", ...]


@dataclass(frozen=True)
class Call:
    """Is a call of an aggregate, a window function or `unnest`, whose value does not follow from one row."""

    operation: Operation


@dataclass(frozen=True, eq=False)
class Opaque:
    """Is an expression of which nothing is known but what it may read."""

    operands: tuple["Term", ...]


Term = Column | Operation | Call | Opaque


def operation(node: Tree, term_of: Callable[[Tree], Term]) -> Operation:
    operands: list[Term] = []

    def slot(operand: Tree) -> Tree:
        operands.append(term_of(operand))
        return {"class": "SLOT", "number": len(operands) - 1, "alias": operand["alias"]}

    return Operation(json.dumps(trees.with_operands(node, slot) | {"alias": ""}), tuple(operands))


def leaves(term: Term) -> Iterator[Column | Call | Opaque]:
    if isinstance(term, Operation):
        for operand in term.operands:
            yield from leaves(operand)
    else:
        yield term


def parts(term: Term) -> Iterator[Term]:
    """Yields the term and all the terms in it, however deep."""
    yield term
    if not isinstance(term, Column):
        for operand in (term.operation if isinstance(term, Call) else term).operands:
            yield from parts(operand)


def columns(term: Term) -> list[Column]:
    return [part for part in parts(term) if isinstance(part, Column)]


def mark_read(term: Term) -> None:
    for each in columns(term):
        each.relation.read(each.index)


def only_relation(term: Term) -> Columns | None:
    """Returns the relation of whose single rows the term is a function, if there is one."""
    found = {leaf.relation if isinstance(leaf, Column) else None for leaf in leaves(term)}
    return found.pop() if len(found) == 1 else None


def substituted(term: Term, definitions: Sequence[Term]) -> Term:
    """Puts a relation's definitions of its columns in place of those columns."""
    if isinstance(term, Operation):
        return Operation(term.node, tuple(substituted(operand, definitions) for operand in term.operands))
    assert isinstance(term, Column)
    # A literal adapts to the types around it, as a column that holds it does not.
    return definitions[term.index] if any(leaves(definitions[term.index])) else Opaque(())


def follows_from(term: Term, given: Collection[Term]) -> bool:
    """Whether rows that are equal in the given terms have the same value of this one."""
    if term in given and is_exact(type_of(term)):
        return True
    return isinstance(term, Operation) and all(follows_from(operand, given) for operand in term.operands)


def tree_of(term: Term, name_of: Callable[[Term], str]) -> Tree:
    """Writes a term as an expression, with a column for each of its leaves."""
    if not isinstance(term, Operation):
        return trees.column(name_of(term))
    return trees.with_operands(
        json.loads(term.node), lambda slot: tree_of(term.operands[slot["number"]], name_of) | {"alias": slot["alias"]}
    )


def type_of(term: Term) -> str:
    """It is empty when it is not known."""
    if isinstance(term, Column):
        return term.relation.type_of(term.index)
    if isinstance(term, Opaque):
        return ""
    inner = term.operation if isinstance(term, Call) else term
    names: dict[Term, str] = {leaf: f"c{number}" for number, leaf in enumerate(dict.fromkeys(leaves(inner)))}
    types = tuple(map(type_of, names))
    return _bound_type(json.dumps(tree_of(inner, names.__getitem__)), types) if all(types) else ""


def is_exact(kind: str) -> bool:
    return bool(_EXACT.fullmatch(kind))


def are_integers(*kinds: str) -> bool:
    return _INTEGERS.issuperset(kinds)


def compare_exactly(one: str, other: str) -> bool:
    """Whether `=` between these types casts neither in a way that makes two values one."""
    return (one == other and is_exact(one)) or are_integers(one, other)


@functools.lru_cache(maxsize=4096)
def _bound_type(node: str, types: tuple[str, ...]) -> str:
    row = ", ".join(f"NULL::{kind} AS c{number}" for number, kind in enumerate(types)) or "1"
    try:
        shape = scratch.shape(f"SELECT {trees.printed_expression(json.loads(node))} AS value FROM (SELECT {row})")
    except duckdb.Error:
        return ""
    return shape[0][1] if len(shape) == 1 else ""
