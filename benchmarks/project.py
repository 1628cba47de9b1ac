"""One description of a project, which each tool renders in its own way."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

import yaml

from benchmarks.datasets import Dataset

_REFERENCE = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Days:
    """Has a model computed one day at a time, from that day's rows of one source table."""

    source: str
    # In the source and in the model.
    column: str
    start: datetime
    end: datetime

    @property
    def options(self) -> tuple[str, ...]:
        return ("--event-time-start", f"{self.start:%F}", "--event-time-end", f"{self.end:%F}")

    def microbatch(self, query: str) -> str:
        """The model's file, as dbt and Lakemill both read it."""
        settings = f"event_time='{self.column}', batch_size='day', begin='{self.start:%F}'"
        config = f"{{{{ config(materialized='incremental', incremental_strategy='microbatch', {settings}) }}}}"
        return f"{config}\n" + query.replace(f"raw.{self.source}", f"{{{{ source('raw', '{self.source}') }}}}")

    def sources_file(self) -> str:
        return f"sources: [{{name: raw, tables: [{{name: {self.source}, config: {{event_time: {self.column}}}}}]}}]"


@dataclass(frozen=True)
class Model:
    name: str
    # `{name}` is another model; sources are written `raw.name`.
    sql: str
    materialized: Literal["view", "table", "incremental"] = "table"
    # Tested with not_null and unique, and the unique key of an incremental model.
    key: str = ""
    watermark: str = ""
    # Lakemill builds it as a plain table with this `refresh_mode`, whatever the other tools need.
    refresh_mode: str = ""
    days: Days | None = None
    # The parent, and its column, that the watermark comes from.
    watermark_from: tuple[str, str] = ("", "")

    def query(self, reference: Callable[[str], str] = "main.{}".format) -> str:
        return _REFERENCE.sub(lambda found: reference(found[1]), self.sql)

    def newer_rows(self, query: str, this: str) -> str:
        """How the tools with no watermark setting narrow an incremental model."""
        return f"select * from ({query}) as fresh where {self.watermark} > (select max({self.watermark}) from {this})"


@dataclass(frozen=True)
class Project:
    # Parents first.
    models: tuple[Model, ...]
    sources: Dataset | None = None
    # Entries of dbt's `unit_tests`, which Lakemill reads too.
    unit_tests: tuple[dict[str, Any], ...] = ()

    def unit_test_files(self) -> dict[str, str]:
        return {"models/unit_tests.yml": yaml.dump({"unit_tests": list(self.unit_tests)})} if self.unit_tests else {}

    @property
    def days(self) -> Days | None:
        return next((model.days for model in self.models if model.days), None)

    def leaves(self) -> list[Model]:
        read = {name for model in self.models for name in _REFERENCE.findall(model.sql)}
        return [model for model in self.models if model.name not in read]

    def with_leaf_edited(self, edition: int) -> "Project":
        """The last model gets other rows, with the same columns."""
        *others, leaf = self.models
        sql = f"select id, category, amount + {edition} as amount from ({leaf.sql}) as before_edit"
        return replace(self, models=(*others, replace(leaf, sql=sql)))
