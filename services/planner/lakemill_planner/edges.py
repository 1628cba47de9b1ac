"""Graphs whose nodes are positions in a list."""

from collections.abc import Iterable

# For each node, the nodes that it points to.
Edges = list[list[int]]


def reversed_edges(edges: Edges) -> Edges:
    result: Edges = [[] for _ in edges]
    for start, ends in enumerate(edges):
        for end in ends:
            result[end].append(start)
    return result


def reach(starts: Iterable[int], edges: Edges, steps: int | None = None) -> set[int]:
    """Returns the starts, and all within so many steps of them."""
    found = frontier = set(starts)
    for _ in range(len(edges) if steps is None else steps):
        if not (frontier := {end for start in frontier for end in edges[start]} - found):
            break
        found |= frontier
    return found
