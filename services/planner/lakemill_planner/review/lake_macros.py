"""This module reads the macros that other clients have stored in the lake, so that a copy of the lake can have them."""

from collections import defaultdict
from collections.abc import Iterator

from lakemill.tables import Table, identifier
from lakemill_common import engine
from lakemill_common.lake import Lake
from lakemill_common.lake_settings import LakeSettings

# One row for each overload, the oldest first, since a macro can call only those that came before it.
_OVERLOADS = """
select schema_name, macro_name, i.sql,
    array_agg(parameter_name order by column_id) filter (where column_id is not null) as names,
    array_agg(default_value_type <> 'unknown' order by column_id) filter (where column_id is not null) as have_defaults
from ducklake_macro m join ducklake_schema s using (schema_id) join ducklake_macro_impl i using (macro_id)
left join ducklake_macro_parameters p using (macro_id, impl_id)
where m.end_snapshot is null and s.end_snapshot is null and i.type = 'scalar'
group by macro_id, impl_id, 1, 2, 3 order by macro_id, impl_id
"""


def macro_definitions(settings: LakeSettings) -> Iterator[tuple[str, str]]:
    """Gives each macro's expressions, and a statement that creates it. A default is NULL, as it reads no column."""
    with engine.connect(settings) as connection:
        rows = lake.metadata(_OVERLOADS) if (lake := Lake.read_only(connection, settings)) else []
    macros: dict[Table, dict[str, str]] = defaultdict(dict)
    for schema, name, body, names, have_defaults in rows:
        parameters = zip(names or (), have_defaults or (), strict=True)
        signature = ", ".join(identifier(each) + " := NULL" * has_default for each, has_default in parameters)
        macros[Table(schema, name)][signature] = body
    for macro, overloads in macros.items():
        definition = ", ".join(f"({signature}) AS {body}" for signature, body in overloads.items())
        schema = f"CREATE SCHEMA IF NOT EXISTS {identifier(macro.schema)}"
        yield ", ".join(overloads.values()), f"{schema}; CREATE MACRO {macro.sql} {definition}"
