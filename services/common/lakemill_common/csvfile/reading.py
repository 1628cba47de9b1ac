"""Makes one typed query of some CSV files, whose columns match by name."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import duckdb

from lakemill.tables import fold, identifier, literal
from lakemill_common.csvfile import layout, spellings
from lakemill_common.csvfile.inference import Inference, cells_sql
from lakemill_common.csvfile.options import Care, CsvOptions, Reading, about, bad_file, blaming
from lakemill_common.storage import exact_cast

_SAMPLE_CELLS = 100_000
# The values of smaller files are read once, and kept in memory.
_KEPT_BYTES = 8 * 2**20


def select_csv(files: Mapping[Path, str], options: CsvOptions, care: Care = Care.ALL_LINES) -> Reading:
    """Returns a query of the rows of `files`, each of which has its name for messages."""
    groups: dict[layout.Layout, list[Path]] = defaultdict(list)
    headers, warnings = {}, list[str]()
    for path, file_name in files.items():
        with blaming(file_name):
            found = layout.find(path, options, care)
            in_place = care is not Care.ALL_LINES and found.is_readable_in_place
            readable, copy = (found, path) if in_place else found.tidied(path)
        groups[readable].append(copy)
        headers[file_name] = list(filter(None, found.names))
        warnings += (about(file_name, each) for each in found.warnings)
    names, lacks = matched_by_name(headers)
    layout.check_width(len(names))
    aliases = {fold(name): f"c{number}" for number, name in enumerate(names)}
    declared = {fold(name): kind for name, kind in options.column_types.items()}
    if unknown := declared.keys() - aliases.keys():
        raise bad_file(f"a type is given for {min(unknown)!r}, which is not in the header")
    parts = [each.rows_sql(paths, aliases, options.path_column) for each, paths in groups.items()]
    rows = _joined(parts, options)
    try:
        targets = [
            str(duckdb.sqltype(declared[key])) if key in declared else "VARCHAR" * (key in options.text_columns)
            for key in aliases
        ]
        with duckdb.connect() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            if care is Care.FIRST_ROWS:
                most = max(_SAMPLE_CELLS // (len(names) * len(parts)), 100)
                _sample(connection, _joined((f"{part} LIMIT {most}" for part in parts), options), rows, len(names))
            else:
                kept_as = "TABLE" if sum(path.stat().st_size for path in files) < _KEPT_BYTES else "VIEW"
                connection.execute(f"CREATE {kept_as} all_cells AS {cells_sql(rows, range(len(names)))}")
            texts = [number for number, target in enumerate(targets) if target == "VARCHAR"]
            connection.execute(f"CREATE VIEW cells AS FROM all_cells WHERE number NOT IN {texts}")
            has_commas = any(each.delimiter == "," for each in groups)
            inference = Inference(connection, names, spellings.all_for(options, has_commas))
            warnings += inference.warnings(number for number, target in enumerate(targets) if not target)
    except duckdb.Error as error:
        raise bad_file(str(error).split("\n\n")[0].removeprefix("Invalid Input Error: ")) from error
    return Reading(_typed(rows, names, targets, inference, options), [*warnings, *lacks])


def matched_by_name(headers: Mapping[str, Sequence[str]]) -> tuple[list[str], list[str]]:
    """Returns the columns of all these files, as first written, and a warning for each set of them that files lack."""
    names: dict[str, str] = {}
    for header in headers.values():
        names |= {fold(name): name for name in header if fold(name) not in names}
    lacking = defaultdict(list)
    for file_name, header in headers.items():
        own = set(map(fold, header))
        lacking[", ".join(name for key, name in names.items() if key not in own)].append(file_name)
    warnings = [
        f"[{missing}] will be NULL in the rows of {first}{f' and {len(others)} more' * bool(others)}, which lack it"
        for missing, (first, *others) in lacking.items()
        if missing
    ]
    return list(names.values()), warnings


def _joined(parts: Iterable[str], options: CsvOptions) -> str:
    rows = " UNION ALL BY NAME ".join(f"({part})" for part in parts)
    if not options.null_values:
        return rows
    nulls = ", ".join(map(literal, options.null_values))
    return f"SELECT CASE WHEN COLUMNS(*) NOT IN ({nulls}) THEN COLUMNS(*) END FROM ({rows})"


def _sample(connection: duckdb.DuckDBPyConnection, first_rows: str, rows: str, width: int) -> None:
    """A column that is blank in the first rows gets one value from wherever it has any, or it would pass for text."""
    connection.execute(f"CREATE TABLE all_cells AS {cells_sql(first_rows, range(width))}")
    filled = {number for (number,) in connection.execute("SELECT DISTINCT number FROM all_cells").fetchall()}
    if blank := [number for number in range(width) if number not in filled]:
        found = ", ".join(f"max(c{number}) AS c{number}" for number in blank)
        connection.execute(f"INSERT INTO all_cells {cells_sql(f'SELECT {found} FROM ({rows})', blank)}")


def _typed(rows: str, names: list[str], targets: list[str], inference: Inference, options: CsvOptions) -> str:
    """`targets` has the type that each column must get, or nothing."""
    casts, selected = ["*"], []
    for number, (name, target) in enumerate(zip(names, targets, strict=True)):
        value = text = f"c{number}"
        if spelling := inference.chosen.get(number):
            complaint = f"{literal(f'column {identifier(name)}: cannot read as {spelling.type}: ')} || {text}"
            value = f"coalesce({spelling.attempt(text)}, CASE WHEN trim({text}) <> '' THEN error({complaint}) END)"
            if spelling.is_as_printed:
                casts.append(f"TRY_CAST({text} AS {spelling.type}) AS cast_{text}")
                value = f"CASE WHEN cast_{text}::VARCHAR = {text} THEN cast_{text} ELSE {value} END"
            value = exact_cast(value, spelling.type, target or spelling.type, name)
        elif target not in ("", "VARCHAR"):
            value = f"CAST(nullif(trim({text}), '') AS {target})"
        elif options.narrow_types and not target and number not in inference.examples:
            value = "NULL::INTEGER"
        selected.append(f"{value} AS {identifier(name)}")
    columns = ", ".join(filter(None, (*selected, options.path_column)))
    return f"SELECT {columns} FROM (SELECT {', '.join(casts)} FROM ({rows}))"
