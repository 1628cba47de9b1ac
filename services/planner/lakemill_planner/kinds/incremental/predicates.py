"""Plans dbt's `incremental_predicates`, which say which stored rows a batch may replace. The others stay beside it."""

from typing import Any

from lakemill.tables import fold
from lakemill_planner.config import values
from lakemill_planner.nodes.draft import Draft
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Report, unsupported
from lakemill_planner.render.adapter import Shape
from lakemill_planner.render.template import Template
from lakemill_planner.sql.text import is_balanced

_ROLE = "replaceable_sql"
# What a predicate may call the stored table, besides its own name.
_ALIASES = ("dbt_internal_dest", "dbt_incremental_target")


def _conditions(value: Any) -> list[str]:
    conditions = [values.text(each) for each in (value if isinstance(value, list) else [value])]
    if not all(map(is_balanced, conditions)):
        raise ValueError("has a condition whose parentheses or quotes do not match")
    return conditions


FIELDS: dict[str, values.Reader] = dict.fromkeys(("incremental_predicates", "predicates"), _conditions)


def add(draft: Draft, batch_fields: tuple[str, ...]) -> None:
    """`batch_fields` are those that say which rows are new. As in dbt, predicates do nothing without a key."""
    node, settings = draft.node, draft.node.settings
    if not (key := next(filter(settings.get, FIELDS), "")) or not node.step.incremental.unique_key:
        return
    place, where = settings.place_of(key), " AND ".join(f"({each}\n)" for each in settings.get(key))
    if other := next(filter(settings.get, batch_fields), ""):
        node.report.add(unsupported(f"`{key}` with `{other}`", f"remove `{key}`, which would double rows"), place)
    elif "dbt_internal_source" in fold(where):
        node.report.add(unsupported("a predicate on the batch", "filter it under is_incremental() instead"), place)
    else:
        alias = next((each for each in _ALIASES if each in fold(where)), "")
        template = Template.of(f"SELECT rowid FROM {{{{ this }}}} {alias} WHERE {where}")
        node.add(_ROLE, ("incremental", _ROLE), draft.render(template, place, incremental=True, is_snippet=True))


def check_columns(node: Node, shape: Shape, report: Report) -> None:
    if _ROLE in node.statements and any(fold(name) == "rowid" for name, _ in shape):
        error = unsupported("a column named `rowid` with `incremental_predicates`", "rename the column")
        report.add(error, node.statements[_ROLE].place)
