"""Reads hooks as they are written: as text, as a mapping with `sql`, or as a list of these."""

import contextlib
import json
from typing import Any, NamedTuple

from lakemill_planner.config import values
from lakemill_planner.problems import Place

PRE_HOOK, POST_HOOK, SQL_HEADER = FIELDS = ("pre_hook", "post_hook", "sql_header")


class HookText(NamedTuple):
    """Holds the template of one hook."""

    sql: str
    place: Place
    # dbt runs one without it before or after all the others. Here that is all that it decides.
    in_transaction: bool = True


def hook_texts(value: Any, place: Place) -> list[HookText]:
    """Raises ValueError."""
    hooks = []
    for each in value if isinstance(value, list | tuple) else [value]:
        # Macros such as `after_commit` give the mapping as JSON.
        if isinstance(each, str) and each.lstrip().startswith('{"'):
            with contextlib.suppress(ValueError):
                each = json.loads(each)
        written = each if isinstance(each, dict) else {"sql": each}
        if "sql" not in written:
            raise ValueError("needs `sql` in each mapping")
        if (sql := written["sql"]) is not None and values.text(sql).strip():
            hooks.append(HookText(values.text(sql), place, values.flag(written.get("transaction", True))))
    return hooks
