"""Names and text on their way into SQL."""

import functools
import re
import string
import unicodedata
from dataclasses import dataclass, field

from lakemill.v1.step_pb2 import TableName

# Schemas that start with this hold Lakemill's own tables.
RESERVED_PREFIX = "_lakemill"

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def fold(name: str) -> str:
    """A name as DuckDB compares it: only ASCII letters lose their case."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def is_reserved(schema: str) -> bool:
    """Lakemill's own schemas, and names that DuckDB would confuse with one of its catalogs."""
    taken = ("lake", "memory", "system", "temp", "information_schema", "pg_catalog")
    return fold(schema) in taken or fold(schema).startswith(RESERVED_PREFIX)


def slug_of(name: str) -> str:
    """How a project's name appears in addresses and commands."""
    return re.sub(r"[^\w]+", "-", unicodedata.normalize("NFC", name).lower()).strip("-")


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Used in place of parameters, since binding one makes DuckDB import pandas: 0.3 s and 70 MB a process."""
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True, slots=True)
class Table:
    """A table's name: hashable, and equal to another whenever DuckDB would take them for one."""

    schema: str = field(compare=False)
    name: str = field(compare=False)
    key: tuple[str, str] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", (fold(self.schema), fold(self.name)))

    @staticmethod
    def of(message: TableName) -> "Table":
        return Table.named(message.schema, message.name)

    @staticmethod
    @functools.lru_cache(maxsize=2**15)
    def named(schema: str, name: str) -> "Table":
        """A run names each table dozens of times, and a dict finds the very same object without comparing it."""
        return Table(schema, name)

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def message(self) -> TableName:
        return TableName(schema=self.schema, name=self.name)

    @property
    def sql(self) -> str:
        return f"{identifier(self.schema)}.{identifier(self.name)}"

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"
