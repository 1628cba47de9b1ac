"""Makes one query of the files of a load, whose columns match by name."""

import csv
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from lakemill.tables import fold, identifier, literal
from lakemill.v1 import lake_pb2 as pb
from lakemill_common.csvfile import Care, CsvOptions, Reading, layout, select_csv
from lakemill_common.csvfile.options import about, bad_file, blaming
from lakemill_common.csvfile.reading import matched_by_name
from lakemill_common.storage import Shape, exact_cast
from lakemill_runner.session.loading.jsonfile import select_json
from lakemill_runner.session.loading.uploads import Upload
from lakemill_runner.session.unit_of_work import UnitOfWork

_PATH = "_lakemill_path"
_FOLDER = "_lakemill_folder"


def _options_of(header: pb.LoadHeader, stored: Shape) -> CsvOptions:
    return CsvOptions(
        column_types=header.column_types,
        delimiter=header.delimiter,
        date_format=header.date_format,
        decimal_separator=header.decimal_separator,
        encoding=header.encoding,
        escape=header.escape,
        null_values=header.null_values,
        no_header=header.no_header or bool(header.column_names),
        column_names=header.column_names or [name for name, _ in stored],
        more_groupings=True,
        # A code that is text in the table stays text, even if all of this file's look like numbers.
        text_columns=frozenset(fold(name) for name, kind in stored if kind.id == "varchar"),
    )


def select(work: UnitOfWork, files: Sequence[Upload], header: pb.LoadHeader, stored: Shape, care: Care) -> Reading:
    """All the files have one format. `stored` has the columns of the table that the rows are added to, if they are."""

    def read(options: CsvOptions) -> Reading:
        named = {each.path: each.name for each in files}
        match files[0].format:
            case pb.FILE_FORMAT_PARQUET:
                return _select_parquet(work, files, options.path_column)
            case pb.FILE_FORMAT_JSON:
                return Reading(select_json(work, list(named), options), [])
            case pb.FILE_FORMAT_EXCEL:
                return _select_sheets(files, replace(options, delimiter=",", encoding="", escape='"'), stored, care)
        return select_csv(named, options, care)

    options = _options_of(header, stored)
    return _with_keys(work, files, options, read) if any(each.keys for each in files) else read(options)


def _select_sheets(files: Sequence[Upload], options: CsvOptions, stored: Shape, care: Care) -> Reading:
    texts, warnings = set(options.text_columns), list[str]()
    for each in files:
        warnings += (about(each.name, warning) for warning in each.sheet.warnings)
        # Whoever names a decimal separator wants such text read as numbers.
        if each.sheet.text_columns and not options.decimal_separator:
            with blaming(each.name):
                names = layout.find(each.path, options, Care.FIRST_ROWS).names
            texts |= {fold(names[column]) for column in each.sheet.text_columns} - {fold(name) for name, _ in stored}
    rows = select_csv({each.path: each.name for each in files}, replace(options, text_columns=frozenset(texts)), care)
    return Reading(rows.sql, warnings + rows.warnings)


def _select_parquet(work: UnitOfWork, files: Sequence[Upload], path_column: str) -> Reading:
    """Where files differ in a column's type, DuckDB picks one for all and would round to it."""

    def scan(some: Sequence[Upload]) -> str:
        paths, extra = (
            ", ".join(layout.path_sql(each.path) for each in some),
            literal(path_column) if path_column else "false",
        )
        return f"FROM read_parquet([{paths}], hive_partitioning = false, filename = {extra})"

    shapes = {each.name: work.shape(scan([each])) for each in files}
    alike = defaultdict(list)
    for each in files:
        alike[str(shapes[each.name])].append(each)
    common = {fold(name): kind for name, kind in work.shape(" UNION ALL BY NAME ".join(map(scan, alike.values())))}
    parts = []
    for some in alike.values():
        values = (
            f"{exact_cast(identifier(name), kind, common[fold(name)], name)} AS {identifier(name)}"
            for name, kind in shapes[some[0].name]
        )
        parts.append(f"SELECT {', '.join(values)} {scan(some)}")
    _, warnings = matched_by_name({file: [name for name, _ in shape] for file, shape in shapes.items()})
    return Reading(" UNION ALL BY NAME ".join(parts), warnings)


def _with_keys(
    work: UnitOfWork, files: Sequence[Upload], options: CsvOptions, read: Callable[[CsvOptions], Reading]
) -> Reading:
    """Adds the columns that stand in the folders' names. They are typed as a CSV file's are."""
    keys = {fold(key): key for each in files for key in each.keys}
    of_keys = {name: kind for name, kind in options.column_types.items() if fold(name) in keys}
    others = {name: kind for name, kind in options.column_types.items() if name not in of_keys}
    names = [name for name in options.column_names if fold(name) not in keys]
    rows = read(replace(options, column_types=others, column_names=names, path_column=_PATH))
    own = {fold(name) for name, _ in work.shape(rows.sql)}
    if repeated := next((name for name in of_keys if fold(name) in own), None):
        raise bad_file(f"{repeated!r} is both a column and in a folder's name, so it takes no --column-type")
    with (listing := files[0].path.parent.with_name("keys.csv")).open("w", encoding="utf-8", newline="") as target:
        writer = csv.DictWriter(target, [_FOLDER, *keys.values()], quoting=csv.QUOTE_ALL)
        writer.writeheader()
        for each in files:
            writer.writerow({_FOLDER: each.path.parent} | {keys[fold(key)]: text for key, text in each.keys.items()})
    typing = CsvOptions(of_keys, ",", options.date_format, escape='"', text_columns=options.text_columns)
    typed = select_csv({listing: ""}, typing)
    added = "".join(f", folders.{identifier(name)}" for key, name in keys.items() if key not in own)
    joined = f"({rows.sql}) AS files LEFT JOIN ({typed.sql}) AS folders ON parse_dirpath({_PATH}) = {_FOLDER}"
    return Reading(f"SELECT files.* EXCLUDE ({_PATH}){added} FROM {joined}", rows.warnings + typed.warnings)
