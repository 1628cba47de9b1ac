"""Defines `api.Column`, which is also what `get_columns_in_relation` gives."""

import re
from dataclasses import dataclass
from typing import Any

from lakemill.tables import identifier
from lakemill_planner.sql import scratch

_STRING = re.compile("text|varchar|character( varying)?", re.IGNORECASE)
_FLOAT = re.compile("real|float[48]?|double", re.IGNORECASE)
_INTEGER = re.compile("u?(tinyint|smallint|integer|bigint)|hugeint|int[1248]?|short|signed|long", re.IGNORECASE)
_SIZED = re.compile(r"([^(]+)\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)")
_USUAL_STRING_SIZE = 256


@dataclass
class Column:
    """Describes one column to a template, with the answers of dbt-duckdb's class.

    Those are kept where they surprise: `DECIMAL(18,3)` is not `is_numeric()`, since its size is part of its `dtype`.
    """

    column: str
    dtype: str
    char_size: int | None = None
    numeric_precision: Any = None
    numeric_scale: Any = None

    @classmethod
    def create(cls, name: str, label_or_dtype: str) -> "Column":
        return cls(name, cls.translate_type(label_or_dtype))

    @classmethod
    def from_description(cls, name: str, raw_data_type: str) -> "Column":
        if not (sized := _SIZED.match(raw_data_type)):
            return cls(name, raw_data_type)
        kind, first, second = sized.groups()
        return cls(name, kind, None, int(first), int(second)) if second else cls(name, kind, int(first))

    @staticmethod
    def translate_type(dtype: str) -> str:
        return "TEXT" if dtype.upper() == "STRING" else dtype

    @staticmethod
    def string_type(size: int) -> str:
        return f"character varying({size})"

    @staticmethod
    def numeric_type(dtype: str, precision: Any, scale: Any) -> str:
        return dtype if None in (precision, scale) else f"{dtype}({precision},{scale})"

    @property
    def name(self) -> str:
        return self.column

    @property
    def quoted(self) -> str:
        return identifier(self.column)

    @property
    def data_type(self) -> str:
        if self.is_string():
            return self.string_type(self.string_size())
        precision = self.numeric_precision if self.is_numeric() else None
        return self.numeric_type(self.dtype, precision, self.numeric_scale)

    expanded_data_type = data_type

    @property
    def fields(self) -> list["Column"]:
        kind = scratch.type_named(self.dtype) if self.is_struct() else None
        return [Column(name, str(child)) for name, child in kind.children] if kind and kind.id == "struct" else []

    def flatten(self) -> list["Column"]:
        leaves = (leaf for field in self.fields for leaf in field.flatten())
        return [Column(f"{self.column}.{leaf.column}", leaf.dtype) for leaf in leaves] or [self]

    def is_string(self) -> bool:
        return bool(_STRING.fullmatch(self.dtype))

    def is_float(self) -> bool:
        return bool(_FLOAT.fullmatch(self.dtype))

    def is_integer(self) -> bool:
        return bool(_INTEGER.fullmatch(self.dtype))

    def is_numeric(self) -> bool:
        return self.dtype.lower() in ("numeric", "decimal")

    def is_number(self) -> bool:
        return self.is_integer() or self.is_numeric() or self.is_float()

    def is_struct(self) -> bool:
        return self.dtype.lower().startswith("struct")

    def string_size(self) -> int:
        if not self.is_string():
            raise ValueError(f"string_size() needs a column of text, and {self.column} is {self.dtype}")
        return _USUAL_STRING_SIZE if self.dtype == "text" or self.char_size is None else int(self.char_size)

    def can_expand_to(self, other_column: "Column") -> bool:
        return self.is_string() and other_column.is_string() and other_column.string_size() > self.string_size()

    def literal(self, value: Any) -> str:
        return f"{value}::{self.data_type}"
