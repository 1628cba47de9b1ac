"""Answers how a query can be refreshed. Whatever it writes is bound, and must have the columns of the original."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import duckdb
import structlog

from lakemill.tables import RESERVED_PREFIX, fold, identifier
from lakemill.v1 import refresh_pb2 as pb
from lakemill.v1.step_pb2 import Column
from lakemill_common.refreshing import MAX_FOLDS, scan_name, state_name
from lakemill_planner.memo import digest
from lakemill_planner.refresh import folding, slicings, terms, trees
from lakemill_planner.refresh.folding import Split, Splitter
from lakemill_planner.refresh.operators.relation import Relation
from lakemill_planner.refresh.operators.select import Select
from lakemill_planner.refresh.reader import Reader
from lakemill_planner.refresh.trees import ObstacleError
from lakemill_planner.sql import scratch

log = structlog.get_logger()

_UNBOUND = "it names a column that only the table itself has, such as rowid, or names one with its schema"


def recipe_for(question: pb.RefreshQuestion) -> pb.RefreshRecipe:
    return pb.RefreshRecipe.FromString(_remembered(question.SerializeToString(deterministic=True)))


@functools.lru_cache(maxsize=1024)
def _remembered(question: bytes) -> bytes:
    try:
        recipe = _Analysis(pb.RefreshQuestion.FromString(question)).recipe()
    except ObstacleError as error:
        recipe = pb.RefreshRecipe(obstacle=str(error))
    except RecursionError:
        recipe = pb.RefreshRecipe(obstacle="it nests too deeply")
    except (LookupError, ValueError) as error:
        # The table can always be rebuilt, so a tree of a shape that no rule expects must not fail a plan.
        log.warning("refresh analysis failed", exc_info=error)
        recipe = pb.RefreshRecipe(obstacle="its SQL has a form that is not understood")
    return recipe.SerializeToString()


class _Analysis:
    def __init__(self, question: pb.RefreshQuestion) -> None:
        self._tree, reader = trees.parse(question.sql), Reader(question.inputs)
        self._root = reader.query(self._tree, None, {})
        self._scans = reader.scans
        for column in self._root.columns:
            terms.mark_read(column)
        self._splits: dict[Select, Split | None] = {}
        self._fold_obstacle = ""

    def recipe(self) -> pb.RefreshRecipe:
        """One with an obstacle still lists the columns that are read, since a change to any other is no change."""
        recipe = pb.RefreshRecipe(sql=trees.printed(self._tree))
        shape = self._shape(recipe.sql)
        if len(shape) != len(self._root.names):
            raise ObstacleError("it is not certain which columns it has")
        if any(fold(name).startswith(RESERVED_PREFIX) for name, _ in shape):
            raise ObstacleError(f"it has a column whose name starts with {RESERVED_PREFIX}")
        recipe.columns.extend(Column(name=name, type=kind) for name, kind in shape)
        read = []
        for scan in self._scans:
            columns = [scan.table.columns[index] for index in sorted(scan.read_columns)]
            recipe.scans.add(table=scan.table, read_columns=[each.name for each in columns])
            read.append(repr([scan.table.name.schema, scan.table.name.name, *((x.name, x.type) for x in columns)]))
        recipe.foldings.extend(self._foldings([kind for _, kind in shape]))
        named = zip(shape, self._root.keys(), strict=True)
        keys = (key._replace(name=name) for (name, kind), key in named if terms.is_exact(kind))
        try:
            recipe.replacements.extend(slicings.best(keys, exactly=False))
        except ObstacleError as error:
            recipe.obstacle = "" if recipe.foldings else self._fold_obstacle or str(error)
        states = (each.sql for choice in recipe.foldings for each in choice.folds)
        recipe.signature = digest(recipe.sql, repr(shape), *read, *states)
        return recipe

    def _foldings(self, types: list[str]) -> Iterator[pb.Folding]:
        """Offers the highest aggregates that can be folded, and then the lowest."""
        choices = [self._highest(self._root), self._lowest(self._root)]
        for splits in choices[: 1 + ([x.select for x in choices[0]] != [x.select for x in choices[1]])]:
            if 0 < len(splits) <= MAX_FOLDS:
                try:
                    found = folding.folding(self._tree, splits)
                    if [kind for _, kind in self._shape(found.sql, found.folds)] == types:
                        yield found
                except ObstacleError:
                    self._fold_obstacle = "what follows its aggregates cannot be computed from their results alone"

    def _highest(self, relation: Relation) -> list[Split]:
        if split := self._split(relation):
            return self._with_those_above(split, self._highest)
        return [each for inner in relation.inputs for each in self._highest(inner)]

    def _lowest(self, relation: Relation) -> list[Split]:
        lower = [each for inner in relation.inputs for each in self._lowest(inner)]
        if (split := self._split(relation)) and not any(_overlap(split, each.select) for each in lower):
            return [split, *lower]
        return lower

    def _with_those_above(self, split: Split, find: Callable[[Relation], list[Split]]) -> list[Split]:
        above = (inner for inner in split.select.subqueries.values() if not _overlap(split, inner))
        return [split, *(each for inner in above for each in find(inner))]

    def _split(self, relation: Relation) -> Split | None:
        if not (isinstance(relation, Select) and relation.grouping and relation.scans()):
            return None
        if relation not in self._splits:
            self._splits[relation] = None
            try:
                split = Splitter(relation, relation.grouping).split()
                # A query that reads the row of one around it does not bind by itself.
                for sql in (split.fold.sql, *split.fold.tie_checks):
                    self._shape(sql, obstacle="a subquery aggregates rows that depend on the query around it")
                self._splits[relation] = split
            except ObstacleError as error:
                self._fold_obstacle = self._fold_obstacle or str(error)
        return self._splits[relation]

    def _shape(self, sql: str, folds: Iterable[pb.Fold] = (), obstacle: str = _UNBOUND) -> list[tuple[str, str]]:
        tables = [_empty(scan_name(scan.number), scan.table.columns) for scan in self._scans]
        tables += (_empty(state_name(number), each.columns) for number, each in enumerate(folds))
        try:
            return scratch.shape(f"WITH {', '.join(tables)} FROM ({sql})" if tables else sql)
        except duckdb.Error:
            raise ObstacleError(obstacle) from None


def _overlap(split: Split, other: Relation) -> bool:
    return any(scan.number in split.fold.scans for scan in other.scans())


def _empty(name: str, columns: Sequence[Column | pb.StateColumn]) -> str:
    return f"{name} AS (SELECT {', '.join(f'NULL::{each.type} AS {identifier(each.name)}' for each in columns)})"
