"""A manifest's edges, by the positions of its models."""

import functools

from lakemill.kinds import kind_of
from lakemill.v1.manifest_pb2 import EDGE_ORIGIN_TEST, Manifest
from lakemill_planner.edges import Edges, reversed_edges


class Lineage:
    """The graph of a manifest, in which each model is known by its position."""

    def __init__(self, manifest: Manifest) -> None:
        self.models = list(manifest.models)
        self.position = {model.name: index for index, model in enumerate(self.models)}
        kinds = [kind_of(model.step) for model in self.models]
        self.checks = {index for index, kind in enumerate(kinds) if kind.is_check}
        self.ephemeral = {index for index, kind in enumerate(kinds) if kind.is_inlined}

    @functools.cached_property
    def after(self) -> Edges:
        """All that must end first, also what only a test needs."""
        return [[self.position[name] for name in model.step.after] for model in self.models]

    @functools.cached_property
    def parents(self) -> Edges:
        """What each model reads. A source's checks stand for the source."""
        return [
            [
                self.position[edge.parent]
                for edge in model.parents
                if edge.origin != EDGE_ORIGIN_TEST or self.position[edge.parent] in self.checks
            ]
            for model in self.models
        ]

    @functools.cached_property
    def children(self) -> Edges:
        return reversed_edges(self.parents)
