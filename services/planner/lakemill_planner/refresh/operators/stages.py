"""Holds the rules of the clauses of a SELECT that combine rows: GROUP BY, windows, DISTINCT and LIMIT.

A key passes such a stage only if the stage never combines rows that have different keys.
"""

from dataclasses import dataclass

from lakemill_planner.refresh import functions, terms
from lakemill_planner.refresh.terms import Call, Term
from lakemill_planner.sql.ast import Tree

_RANKS = ("WINDOW_RANK", "WINDOW_RANK_DENSE", "WINDOW_PERCENT_RANK", "WINDOW_CUME_DIST")


class Stage:
    """Is a clause that combines rows."""

    def obstacle(self, key: Term) -> str:
        """Says why rows with different values of `key` may be combined. It is empty if they never are."""
        raise NotImplementedError

    def instability(self) -> str:
        return ""


@dataclass
class Grouping(Stage):
    """Is a GROUP BY, or the single group of a SELECT that has aggregates and none."""

    groups: list[Term]
    # Each distinct call, with its node.
    aggregates: dict[Call, Tree]
    has_sets: bool

    def obstacle(self, key: Term) -> str:
        if self.has_sets:
            return "it has ROLLUP, CUBE or GROUPING SETS"
        if not self.groups:
            return "it aggregates all its rows into one"
        return "" if terms.follows_from(key, self.groups) else "no column of its result can be a key of its GROUP BY"

    def instability(self) -> str:
        for call, node in self.aggregates.items():
            if not functions.is_repeatable(call, node):
                return f"{node['function_name']}() may depend on the order of the rows"
        return _inexact("GROUP BY", self.groups)


@dataclass
class Window(Stage):
    """Is one call of a window function."""

    call: Call
    node: Tree
    partitions: list[Term]

    def obstacle(self, key: Term) -> str:
        if not self.partitions:
            return f"its window {self.node['function_name']}() has no PARTITION BY"
        if terms.follows_from(key, self.partitions):
            return ""
        return f"no column of its result is a key of the window {self.node['function_name']}() and of all the rest"

    def instability(self) -> str:
        is_aggregate = self.node["type"] == "WINDOW_AGGREGATE"
        if self.node["arg_orders"] or (is_aggregate and not functions.is_repeatable(self.call, self.node)):
            return f"the window {self.node['function_name']}() may depend on the order of the rows"
        return ""

    @property
    def breaks_ties(self) -> bool:
        """Whether rows that its order does not tell apart may get different values, or give different ones."""
        by_rows = "ROWS" in self.node["start"] + self.node["end"]
        return by_rows if self.node["type"] == "WINDOW_AGGREGATE" else self.node["type"] not in _RANKS


@dataclass
class Distinct(Stage):
    """Is DISTINCT, or DISTINCT ON, which keeps any one row for each value of its targets."""

    targets: list[Term]
    picks_a_row: bool

    def obstacle(self, key: Term) -> str:
        return "" if terms.follows_from(key, self.targets) else "no column of its result can be a key of its DISTINCT"

    def instability(self) -> str:
        return "DISTINCT ON may keep any of several rows" if self.picks_a_row else _inexact("DISTINCT", self.targets)


class Limit(Stage):
    """Is LIMIT or OFFSET, under which every row competes with every other."""

    def obstacle(self, key: Term) -> str:
        return "it has a LIMIT"

    def instability(self) -> str:
        return "a LIMIT may keep any of several rows"


def _inexact(clause: str, compared: list[Term]) -> str:
    if all(terms.is_exact(terms.type_of(term)) for term in compared):
        return ""
    return f"{clause} may keep any of several values that count as equal"
