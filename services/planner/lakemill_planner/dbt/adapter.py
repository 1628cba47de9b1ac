"""Provides `adapter`, `api`, and dbt's macros that ask about tables."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from lakemill.tables import Table, fold, identifier, literal
from lakemill_common.lake_settings import ALIAS
from lakemill_planner.config.relation import Relation
from lakemill_planner.dbt.columns import Column
from lakemill_planner.dbt.results import Statements
from lakemill_planner.render.adapter import Described
from lakemill_planner.render.renderer import Renderer

# These are macros too, which templates may call without `adapter.`.
_MACROS = (
    *("get_columns_in_relation", "load_relation", "get_column_schema_from_query"),
    *("create_schema", "drop_schema", "drop_relation", "truncate_relation", "rename_relation"),
)


class DbtAdapter:
    """Holds the methods that templates call on `adapter`. The names of their arguments are dbt's."""

    def __init__(self, renderer: Renderer, statements: Statements) -> None:
        self._renderer, self._statements = renderer, statements

    def methods(self) -> dict[str, Any]:
        own = (name for name in vars(DbtAdapter) if not name.startswith("_") and name not in ("methods", "macros"))
        constants = {"type": "duckdb", "commit": "", "is_motherduck": False, "convert_text_type": "text"}
        return {
            **{name: getattr(self, name) for name in own},
            **{name: _constant(value) for name, value in constants.items()},
            "execute": self._statements.execute,
            "quote": lambda name: identifier(str(name)),
            "quote_as_configured": lambda name, quote_key: identifier(str(name)),
            "Column": Column,
            "Relation": SimpleNamespace(
                create=self.create_relation, add_ephemeral_prefix=Relation.add_ephemeral_prefix
            ),
        }

    def macros(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _MACROS} | {
            "load_cached_relation": self.load_relation,
            "get_or_create_relation": self._get_or_create_relation,
            "make_temp_relation": _suffixed("__dbt_tmp"),
            "make_intermediate_relation": _suffixed("__dbt_tmp"),
            "make_backup_relation": _make_backup_relation,
            "drop_relation_if_exists": lambda relation: self.drop_relation(relation) if relation else "",
            "generate_database_name": lambda custom_database_name=None, node=None: (
                custom_database_name or self._renderer.project.database
            ),
            "information_schema_name": lambda database: "information_schema",
            "list_schemas": lambda database: self._statements.run_query(self._schemas_sql(database)),
        }

    def create_relation(
        self,
        database: Any = None,
        schema: Any = None,
        identifier: Any = None,
        type: Any = None,  # noqa: A002
        **_options: Any,
    ) -> Relation:
        made = Relation(str(database or ""), str(schema or ""), str(identifier or ""), type=type and str(type))
        if self._is_lake(database):
            return made
        return replace(made, sql=f"{made.quoted(made.database)}.{made.render()}")

    def get_relation(self, database: Any = None, schema: Any = None, identifier: Any = None, **_options: Any) -> Any:
        return self.load_relation(self.create_relation(database, schema, identifier))

    def load_relation(self, relation: Relation) -> Relation | None:
        if _checked(relation).sql:
            # As in dbt, a file is no relation.
            listed = self.list_relations(relation.database, relation.schema)
            return next((each for each in listed if each.matches(identifier=relation.identifier)), None)
        found = self._described(relation)
        return found and replace(relation, type="view" if found.is_view else "table")

    def already_exists(self, schema: str, name: str) -> bool:
        return self.get_relation(None, schema, name) is not None

    def get_columns_in_relation(self, relation: Relation) -> list[Column]:
        if _checked(relation).sql:
            return [Column(*each) for each in self._statements.shape_of(f"FROM {relation}")]
        return [Column(*each) for each in found.shape] if (found := self._described(relation)) else []

    def get_columns_in_table(self, schema: str, identifier: str) -> list[Column]:
        return self.get_columns_in_relation(self.create_relation(None, schema, identifier))

    def get_missing_columns(self, from_relation: Relation, to_relation: Relation) -> list[Column]:
        present = {column.name for column in self.get_columns_in_relation(to_relation)}
        return [column for column in self.get_columns_in_relation(from_relation) if column.name not in present]

    def get_column_schema_from_query(self, sql: Any, select_sql_header: Any = None) -> list[Column]:
        return [leaf for each in self._statements.shape_of(sql) for leaf in Column(*each).flatten()]

    def list_schemas(self, database: Any) -> list[str]:
        return [name for (name,) in self._statements.rows(self._schemas_sql(database)).rows]

    def check_schema_exists(self, database: Any, schema: str) -> bool:
        return fold(schema) in map(fold, self.list_schemas(database))

    def list_relations(self, database: Any, schema: str) -> list[Relation]:
        where = f"table_catalog ILIKE {self._catalog(database)} AND lower(table_schema) = lower({literal(schema)})"
        sql = f"SELECT table_name, table_type = 'VIEW' FROM information_schema.tables WHERE {where} ORDER BY 1"
        rows = self._statements.rows(sql).rows
        return [self.create_relation(database, schema, name, "view" if is_view else "table") for name, is_view in rows]

    def list_relations_without_caching(self, schema_relation: Relation) -> list[Relation]:
        return self.list_relations(schema_relation.database, schema_relation.schema)

    def create_schema(self, relation: Relation) -> str:
        return self._run(f"CREATE SCHEMA IF NOT EXISTS {identifier(relation.schema)}")

    def drop_schema(self, relation: Relation) -> str:
        return self._run(f"DROP SCHEMA IF EXISTS {identifier(relation.schema)} CASCADE")

    def drop_relation(self, relation: Relation) -> str:
        return self._run(f"DROP {'VIEW' if relation.is_view else 'TABLE'} IF EXISTS {relation}")

    def truncate_relation(self, relation: Relation) -> str:
        return self._run(f"DELETE FROM {relation}")

    def rename_relation(self, from_relation: Relation, to_relation: Relation) -> str:
        kind = "VIEW" if from_relation.is_view else "TABLE"
        return self._run(f"ALTER {kind} {from_relation} RENAME TO {identifier(to_relation.identifier)}")

    def _run(self, sql: str) -> str:
        """It is vetted like any statement of a template."""
        self._statements.rows(sql)
        return ""

    def _get_or_create_relation(self, database: Any, schema: Any, identifier: Any, type: Any) -> Any:  # noqa: A002
        found = self.get_relation(database, schema, identifier)
        return bool(found), found or self.create_relation(database, schema, identifier, type)

    def _described(self, relation: Relation) -> Described | None:
        return self._renderer.describe(Table(relation.schema or "main", relation.identifier))

    def _is_lake(self, database: Any) -> bool:
        return fold(str(database or ALIAS)) in (ALIAS, fold(self._renderer.project.database))

    def _catalog(self, database: Any) -> str:
        return literal(self._renderer.project.database if self._is_lake(database) else str(database))

    def _schemas_sql(self, database: Any) -> str:
        return f"SELECT schema_name FROM information_schema.schemata WHERE catalog_name = {self._catalog(database)}"


def _checked(relation: object) -> Relation:
    """Text, such as a test's `model` under a `where`, stands for what can follow FROM."""
    return relation if isinstance(relation, Relation) else Relation("", "", "", str(relation))


def _constant(value: object) -> Callable[..., object]:
    return lambda *_args, **_kwargs: value


def _make_backup_relation(base_relation: Relation, backup_relation_type: str, suffix: str = "__dbt_backup") -> Relation:
    return replace(_suffixed(suffix)(base_relation), type=backup_relation_type)


def _suffixed(usual: str) -> Callable[..., Relation]:
    return lambda base_relation, suffix=usual: base_relation.replace_path(identifier=base_relation.identifier + suffix)
