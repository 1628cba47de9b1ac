"""Finds the models whose rows have an order. The lake keeps one only by writing on one thread, which costs time."""

from lakemill.v1.manifest_pb2 import EDGE_ORIGIN_TEST
from lakemill_planner.graph import Graph
from lakemill_planner.nodes.node import BODY, Node


def ordered_nodes(graph: Graph) -> set[Node]:
    """A final ORDER BY gives an order. Where reads keep theirs, so may an inner one, or one in a model further up."""
    ordered: set[Node] = set()
    for node in graph.order:
        if not (body := node.statements.get(BODY)) or not (query := body.query):
            continue
        parents = (parent for parent, origin in graph.parents[node].items() if origin != EDGE_ORIGIN_TEST)
        inherits = node.step.reads_in_order and (query.parsed.orders_somewhere or not ordered.isdisjoint(parents))
        # What a deferred template will render is not known yet.
        if query.parsed.ends_in_order_by or inherits or query.deferral:
            ordered.add(node)
    return ordered
