"""Composes the one query of a unit test, in which each fixture and each model on the way is a CTE."""

from lakemill.tables import Table, fold, identifier
from lakemill_planner import limits
from lakemill_planner.memo import digest
from lakemill_planner.nodes.node import Node, Statement
from lakemill_planner.problems import NOWHERE, Place, ProjectError, Report
from lakemill_planner.render.adapter import Shape
from lakemill_planner.render.deferring import follow
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.render.template import Template
from lakemill_planner.unit_tests.ctes import Cte, CteCompiler, cte_name, is_its_query, take_over
from lakemill_planner.unit_tests.definitions import Definition, Given
from lakemill_planner.unit_tests.fixtures import Fixture, refuse_other_columns
from lakemill_planner.unit_tests.overriding import FixtureInquiry

_ACTUAL, _EXPECTED = "_unit actual", "_unit expected"
# The surplus of a row is how much more often the model gives it than the test expects it.
_DIFFERENCES = """\
SELECT if(_surplus > 0, 'unexpected', 'missing') || if(abs(_surplus) > 1, ' x' || abs(_surplus), '') AS diff, {columns}
FROM (
SELECT {columns}, sum(_side) AS _surplus
FROM (SELECT {columns}, 1 AS _side FROM "{actual}" UNION ALL SELECT {columns}, -1 FROM "{expected}")
GROUP BY ALL
)
WHERE _surplus <> 0
ORDER BY {columns}"""
_UNTYPED_HINT = "the columns of {table} are not known: give this one in a row, or declare it with a `data_type`"


class Composition:
    """Works from the model under test back to the tables that the test gives rows for."""

    def __init__(self, definition: Definition, tested: Node, compiler: CteCompiler, report: Report) -> None:
        self._definition, self._tested, self._compiler, self._report = definition, tested, compiler, report
        self._renderer = compiler.overriding(definition.overrides)
        self._renderer.tested = tested.tables[0]
        self._given: dict[Table, Given] = {}
        self._under_way: set[Node] = set()
        # Parents first.
        self._ctes: dict[Table, Cte] = {}
        # Every table that the query depends on, even if composing it failed.
        self.consulted: set[Table] = {tested.tables[0]}
        self.seeds: list[Table] = []
        self.volatility = self.hash = ""

    def query(self) -> str:
        """Returns a query of the rows that differ. Raises ProjectError."""
        for given in self._definition.given:
            if self._given.setdefault(table := self._table_of(given), given) is not given:
                raise ProjectError("bad_fixture", f"{given.input} is given twice", place=given.place)
            self.consulted.add(table)
        if not is_its_query(self._tested):
            message = f"{self._tested.name} is not a view, a table or an incremental model in SQL"
            raise ProjectError("unsupported", message)
        actual = self._model(self._tested)
        expected = self._expected(self._definition.expect, actual.shape)
        ctes = {cte_name(table): cte for table, cte in self._ctes.items()} | {_ACTUAL: actual, _EXPECTED: expected}
        self.volatility = next(filter(None, (cte.volatility for cte in ctes.values())), "")
        self.hash = digest(*(cte.hash for cte in ctes.values()))
        definitions = ",\n".join(f"{identifier(name)} AS (\n{cte.sql}\n)" for name, cte in ctes.items())
        if not expected.shape:
            return f"WITH {definitions}\nSELECT 'unexpected' AS diff, * FROM {identifier(_ACTUAL)}"
        columns = ", ".join(identifier(name) for name, _ in expected.shape)
        return f"WITH {definitions}\n" + _DIFFERENCES.format(columns=columns, actual=_ACTUAL, expected=_EXPECTED)

    def _table_of(self, given: Given) -> Table:
        if given.input == "this":
            return self._tested.tables[0]
        rendering = self._render(f"{{{{ {given.input} }}}}", given.place)
        tables = [each.table for each in rendering.refs.values()]
        tables += (Table(each.schema, each.identifier) for each in rendering.sources.values())
        if len(tables) != 1:
            raise ProjectError("bad_fixture", f"{given.input} does not name one table", place=given.place)
        return tables[0]

    def _render(self, text: str, place: Place) -> Rendering:
        def recipe(renderer: Renderer, report: Report) -> Rendering:
            return renderer.render(Template.of(text, eager=True), Rendering(report, place, is_snippet=True))

        rendering = follow(recipe, self._renderer, own := Report(), FixtureInquiry(self._shape_of, own))
        take_over(own, self._report)
        return rendering

    def _shape_of(self, table: Table) -> Shape | None:
        """A template may ask about its own table, which on a first build is missing."""
        self.consulted.add(table)
        if table in self._given:
            return self._input(table).shape
        if not (node := self._compiler.producers.get(table)):
            return self._compiler.columns(table).shape
        return None if node in self._under_way else self._input(table).shape

    def _input(self, table: Table) -> Cte:
        if table not in self._ctes:
            self.consulted.add(table)
            given, node = self._given.get(table), self._compiler.producers.get(table)
            if given and given.fixture:
                self._ctes[table] = self._fixture(given.fixture, table)
            elif node and node.kind.is_data:
                self.seeds.append(table)
                self._ctes[table] = self._fixture(self._compiler.seed_rows(node), table)
            elif node and is_its_query(node) and not given and node not in self._under_way:
                self._ctes[table] = self._model(node)
            else:
                name = "`this`" if node is self._tested else node.name if node else str(table)
                hint = "add it under `given`, with `rows: []` if it should be empty"
                place = given.place if given else NOWHERE
                raise ProjectError("missing_input", f"no rows are given for {name}", hint, place)
        return self._ctes[table]

    def _model(self, node: Node) -> Cte:
        if len(self._under_way) >= limits.UNIT_TEST_DEPTH:
            message = f"a unit test may run a chain of {limits.UNIT_TEST_DEPTH} models"
            raise ProjectError("limit_exceeded", message, f"give rows for {node.name}, or for a model after it")
        self._under_way.add(node)
        statement = self._compiler.render(node, self._renderer, self._shape_of, self._report)
        assert statement.query
        inputs = {table: self._input(table).shape for table in statement.query.tables}
        self._under_way.remove(node)
        try:
            return self._compiler.cte(statement, inputs, is_stored=node.kind.stores_rows)
        except ProjectError as error:
            untyped = [table for table in self._given if not self._compiler.columns(table).is_whole]
            if untyped and "column" in error.message:
                error.hint = _UNTYPED_HINT.format(table=untyped[0])
            raise

    def _fixture(self, fixture: Fixture, table: Table) -> Cte:
        real, is_whole = self._compiler.columns(table)
        if fixture.sql:
            own = self._query(fixture)
            return _padded(own, real) if own.shape else own
        if is_whole:
            refuse_other_columns(fixture.names.values(), real, str(table), fixture.place)
        known, apparent = {fold(name) for name, _ in real}, () if is_whole else fixture.apparent_shape()
        shape = (*real, *(each for each in apparent if fold(each[0]) not in known))
        if not shape:
            hint = "load the table, or declare its columns, each with a `data_type`"
            raise ProjectError("unknown_columns", f"the columns of {table} are not known", hint, fixture.place)
        return Cte(fixture.query(shape), shape)

    def _expected(self, fixture: Fixture, actual: Shape | None) -> Cte:
        """Only the columns that the fixture names are compared. If it has no rows, any row is one too many."""
        own = self._query(fixture) if fixture.sql else None
        names = [name for name, _ in own.shape or ()] if own else list(fixture.names.values())
        if actual:
            refuse_other_columns(names, actual, self._tested.name, fixture.place)
        if own and own.shape:
            return own
        named = set(map(fold, names))
        shape = tuple(each for each in actual or fixture.apparent_shape() if fold(each[0]) in named or not named)
        if own or (fixture.rows and not shape):
            raise ProjectError("unknown_columns", "the expected columns are not known", "name them", fixture.place)
        return Cte(fixture.query(shape), shape) if fixture.rows else Cte("SELECT 1", None)

    def _query(self, fixture: Fixture) -> Cte:
        statement = self._compiler.vet(Statement(self._render(fixture.sql, fixture.place).sql, fixture.place))
        assert statement.query
        if statement.query.tables:
            message = f"a fixture may read no table, but this one reads {next(iter(statement.query.tables))}"
            raise ProjectError("bad_fixture", message, "select the values themselves", fixture.place)
        return self._compiler.cte(statement, {}, is_stored=False)


def _padded(own: Cte, real: Shape) -> Cte:
    """As in dbt, a query's columns keep their own types. Those that it leaves out are NULL."""
    given = {fold(name): (name, kind) for name, kind in own.shape or ()}
    shape = tuple(({fold(name): (name, kind) for name, kind in real} | given).values())
    columns = (
        identifier(name) if fold(name) in given else f"CAST(NULL AS {kind}) AS {identifier(name)}"
        for name, kind in shape
    )
    return own._replace(sql=f"SELECT {', '.join(columns)} FROM (\n{own.sql}\n)", shape=shape)
