"""Holds the rule of each aggregate that can be folded: what its state keeps, and how its value follows from that."""

import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from lakemill.v1 import refresh_pb2 as pb
from lakemill_planner.refresh import terms, trees
from lakemill_planner.refresh.terms import Call, Operation, Term
from lakemill_planner.refresh.trees import ObstacleError
from lakemill_planner.sql.ast import Tree

_EXTREMES = {
    **dict.fromkeys(("min", "bool_and"), pb.STATE_ROLE_MIN),
    **dict.fromkeys(("max", "bool_or"), pb.STATE_ROLE_MAX),
}
# The lake has no HUGEINT.
_WHOLE = "DECIMAL(38,0)"
# Up to here a DOUBLE holds every whole number, so that one division gives the average that DuckDB's own would.
_EXACT_IN_A_DOUBLE = 2**53


class Kept(NamedTuple):
    """Is a column of the state, with the expression that computes it from the rows of a group."""

    column: pb.StateColumn
    node: Tree
    # It takes each value of this term once, so partial results add up only between slices by that term.
    distinct: Term | None


@dataclass
class State:
    """Gathers the columns that the state of one aggregating SELECT needs."""

    columns: dict[str, Kept] = field(default_factory=dict)
    limits: list[str] = field(default_factory=list)

    def keep(self, node: Tree, kind: str, role: pb.StateRole.ValueType, distinct: Term | None = None) -> str:
        """Returns the name of the column."""
        cast = trees.expression(f"CAST(x AS {kind})", x=node | {"alias": ""})
        column = pb.StateColumn(name=f"_lakemill_{len(self.columns)}", type=kind, role=role)
        return self.columns.setdefault(json.dumps(cast, sort_keys=True), Kept(column, cast, distinct)).column.name

    def value_of(self, call: Call, node: Tree) -> str:
        """Returns an expression over the state that equals the aggregate."""
        name, kind = node["function_name"].lower(), terms.type_of(call)
        is_simple = len(node["children"]) <= 1 and not (node["order_bys"]["orders"] or node["export_state"])
        distinct = call.operation.operands[0] if node["distinct"] and node["children"] else None
        if is_simple and name in ("count", "count_star"):
            return self.keep(node, "BIGINT", pb.STATE_ROLE_SUM, distinct)
        if is_simple and name in _EXTREMES and (terms.is_exact(kind) or kind in ("FLOAT", "DOUBLE")):
            return self.keep(node, kind, _EXTREMES[name])
        if is_simple and name in ("sum", "count_if", "countif") and kind:
            total, count = self._sum(node, kind, distinct)
            return f"CAST(CASE WHEN {count} > 0 THEN {total} END AS {kind})"
        if is_simple and name in ("avg", "mean") and kind == "DOUBLE":
            return self._average(call, node | {"function_name": "sum"}, distinct)
        raise ObstacleError(f"{name}() cannot be put together from the results of parts")

    def _sum(self, node: Tree, kind: str, distinct: Term | None) -> tuple[str, str]:
        """A sum has a count beside it, since it is NULL again once all its values are gone."""
        if kind == "DOUBLE" and not distinct:
            total = self.keep(node, kind, pb.STATE_ROLE_FLOAT_SUM)
        elif kind == "HUGEINT" or kind.startswith("DECIMAL"):
            total = self.keep(node, _WHOLE if kind == "HUGEINT" else kind, pb.STATE_ROLE_SUM, distinct)
        else:
            raise ObstacleError(f"a sum of the type {kind} cannot be put together from the results of parts")
        return total, self.keep(node | {"function_name": "count"}, "BIGINT", pb.STATE_ROLE_SUM, distinct)

    def _average(self, call: Call, sum_node: Tree, distinct: Term | None) -> str:
        as_sum = json.dumps(json.loads(call.operation.node) | {"function_name": "sum"})
        kind = terms.type_of(Call(Operation(as_sum, call.operation.operands)))
        total, count = self._sum(sum_node, kind, distinct)
        if kind == "DOUBLE":
            return f"CASE WHEN {count} > 0 THEN {total} / {count} END"
        # A decimal that is made a DOUBLE first would be rounded twice.
        unit = 10 ** int(scale[1]) if (scale := re.search(r",(\d+)", kind)) else 1
        self.limits.append(f"greatest(abs({total}::DOUBLE), {count}) * {unit} >= {_EXACT_IN_A_DOUBLE // 2}")
        whole = f"CAST(CAST({total} * {unit} AS HUGEINT) AS DOUBLE)"
        return f"CASE WHEN {count} > 0 THEN {whole} / (CAST({count} AS DOUBLE) * {unit}) END"
