"""This module draws lineage as a tree, as rows of edges or in Mermaid."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from lakemill.jsonform import word
from lakemill.kinds import materialized_as
from lakemill.tables import fold
from lakemill.v1.manifest_pb2 import EDGE_ORIGIN_TEST, ColumnLineage, ColumnName, EdgeOrigin
from lakemill.v1.projects_pb2 import LineageNode
from lakemill.v1.step_pb2 import Materialization
from lakemill_cli.listing import Listing, shown
from lakemill_cli.text import safe_line

# A deeper branch starts again at the margin, so that a long chain does not run off the screen.
_MAX_DEPTH = 16


@dataclass
class Graph:
    """A graph holds the names of models, tables or columns, and the edges along which data flows between them."""

    # Each model's description. A name that is only in `edges` is a source.
    models: dict[str, str] = field(default_factory=dict)
    # From (parent, child) to the edge's origin.
    edges: dict[tuple[str, str], str] = field(default_factory=dict)

    @classmethod
    def of_models(cls, nodes: Iterable[LineageNode], below: str = "") -> "Graph":
        """Nodes are named after their tables, which is how projects meet.

        With `below`, the nodes are the descendants of that table, which is then the only source that is drawn.
        """
        models = [node for node in nodes if not materialized_as(node.materialization).is_check]
        names = {(x.project, x.model): shown(x.targets[0]) if x.targets else f"{x.project}/{x.model}" for x in models}
        spelling = {fold(shown(target)): names[x.project, x.model] for x in models for target in x.targets}
        graph = cls()
        for node in models:
            name = names[node.project, node.model]
            kind = word(Materialization, node.materialization) + (", degraded parse" if node.degraded else "")
            graph.models[name] = f"{node.project}/{node.model}, {kind}"
            for edge in node.parents:
                if edge.origin != EDGE_ORIGIN_TEST and (parent := names.get((node.project, edge.parent))):
                    graph.edges[parent, name] = word(EdgeOrigin, edge.origin)
            for ref in node.source_refs:
                source = shown(ref.table) or ref.raw
                is_root = below and fold(below) in (fold(source), fold(ref.table.name))
                if is_root or not (ref.internal or (below and fold(source) not in spelling)):
                    graph.edges.setdefault((spelling.setdefault(fold(source), source), name), "source")
        return graph

    @classmethod
    def of_columns(cls, lineage: ColumnLineage) -> "Graph":
        graph = cls()
        for direction, edges in (("upstream", lineage.upstream), ("downstream", lineage.downstream)):
            for edge in edges:
                graph.models[_column(edge.target)] = f"{edge.model.project}/{edge.model.model}"
                graph.edges[_column(edge.source), _column(edge.target)] = direction
        return graph

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*(parent for parent, _ in self.edges), *self.models]))

    def listing(self) -> Listing:
        return Listing(("from", "to", "origin"), ((*ends, origin) for ends, origin in self.edges.items()))

    def tree(self) -> Iterator[str]:
        """Data flows down. What has been drawn is not drawn again, so the size follows the number of edges."""
        children: dict[str, list[str]] = defaultdict(list)
        for parent, child in self.edges:
            children[parent].append(child)
        fed = {child for _, child in self.edges}
        drawn: set[str] = set()
        # Roots first. Any name that is left over lies on a cycle between projects, or below the depth limit.
        for root in sorted(self.names, key=lambda name: name in fed):
            pending = [] if root in drawn else [(root, "", "")]
            while pending:
                name, lead, below = pending.pop()
                label = f"{lead}{safe_line(name)}  ({safe_line(self.models.get(name, 'source'))})"
                if name in drawn or len(below) > 4 * _MAX_DEPTH:
                    yield label + ("" if not children[name] else " see above" if name in drawn else " see below")
                    continue
                drawn.add(name)
                yield label
                for index, child in enumerate(reversed(children[name])):
                    pending.append(
                        (child, below + ("├── " if index else "└── "), below + ("│   " if index else "    "))
                    )
        if not drawn:
            yield "No lineage."

    def mermaid(self) -> Iterator[str]:
        ids = {name: f"n{number}" for number, name in enumerate(self.names)}
        yield "flowchart LR"
        for name, node in ids.items():
            # As entity codes, no character of a name can end the label or become markup.
            label = "".join(char if char.isalnum() or char in "._/ -" else f"#{ord(char)};" for char in name)
            yield f'  {node}["{label}"]' if name in self.models else f'  {node}[("{label}")]'
        for (parent, child), origin in self.edges.items():
            yield f"  {ids[parent]} {'-.->' if origin == 'depends_on' else '-->'} {ids[child]}"


def _column(name: ColumnName) -> str:
    return ".".join(filter(None, (name.table.schema, name.table.name, name.column)))
