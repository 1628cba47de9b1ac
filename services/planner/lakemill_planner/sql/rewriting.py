"""Points vetted queries at other tables, by the positions that the parser gave."""

from collections.abc import Collection, Iterator, Mapping

from lakemill.tables import Table, fold, identifier
from lakemill_planner.sql import ast
from lakemill_planner.sql.text import Edit, edited, end_of_name, tokens


def redirected(sql: str, parsed: ast.Parsed, moved: Mapping[Table, Table]) -> str:
    """A moved table keeps its name, so only its schema changes."""
    names = {table: moved[table].sql for _, table, _ in _lake_tables(sql, parsed) if table in moved}
    edits = [Edit(name.start, end, names[table]) for name, table, end in _lake_tables(sql, parsed) if table in names]
    return edited(sql, [*edits, *column_edits(sql, parsed, names)])


def tables_in(sql: str, parsed: ast.Parsed) -> set[Table]:
    return {table for _, table, _ in _lake_tables(sql, parsed)}


def inlined_name(model: str) -> str:
    """Returns the name of the CTE that an ephemeral model becomes."""
    return f"_inlined_{model}"


def reading_ctes(sql: str, ctes: Mapping[Table, str]) -> str:
    """The query with each of those tables read from the CTE of the given name."""
    return reading_from(sql, {table: identifier(name) for table, name in ctes.items()})


def reading_from(sql: str, sources: Mapping[Table, str]) -> str:
    """The query with each of those tables replaced by the given SQL, under the table's name."""
    parsed = ast.parse(sql)
    edits = [
        Edit(name.start, end, sources[table] + ("" if name.has_alias else f" AS {identifier(table.name)}"))
        for name, table, end in _lake_tables(sql, parsed)
        if table in sources
    ]
    return edited(sql, [*edits, *column_edits(sql, parsed, {table: identifier(table.name) for table in sources})])


def with_ctes(sql: str, ctes: Mapping[str, str]) -> str:
    """Puts CTEs before those that the query has."""
    definitions = ",\n".join(f"{identifier(name)} AS (\n{body}\n)" for name, body in ctes.items())
    first, second, third, *_ = [*tokens(sql), None, None]
    if first and second and third and first.word == "with":
        at = (third if second.word == "recursive" else second).start
        return f"{sql[:at]}{definitions},\n{sql[at:]}"
    if first and first.word in ("select", "from"):
        return f"WITH {definitions}\n{sql}"
    return f"WITH {definitions}\nFROM (\n{sql}\n)"


def column_edits(
    sql: str, parsed: ast.Parsed, names: Mapping[Table, str], databases: Collection[str] = ()
) -> Iterator[Edit]:
    """A column written as schema.table.column must follow its table."""
    for column in parsed.long_columns:
        skipped = len(column.parts) > 3 and fold(column.parts[0]) in databases
        qualifier = column.parts[: 2 + skipped]
        table = Table(*qualifier[-2:])
        if table in names and (end := end_of_name(sql, column.start, qualifier)):
            yield Edit(column.start, end, names[table])


def _lake_tables(sql: str, parsed: ast.Parsed) -> Iterator[tuple[ast.Name, Table, int]]:
    for name in parsed.tables:
        if len(name.parts) == 2 and (end := end_of_name(sql, name.start, name.parts)):
            yield name, Table(*name.parts), end
