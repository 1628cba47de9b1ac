"""Which databases outside the lake a query needs.

A view names one by its project's alias, and another project may give the same alias to another database. So a session
attaches what its query really reads, and a query that needs two databases under one alias is refused.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from lakemill.errors import LakemillError, Reason
from lakemill.step_sql import sql_fields
from lakemill.tables import Table, fold
from lakemill.v1.step_pb2 import Attachment, Step
from lakemill.v1.workers_pb2 import BuildRecord


def named_by(step: Step, attachments: Sequence[Attachment]) -> list[Attachment]:
    """Returns those of its project's databases that a step may name itself. What reads one is always volatile."""
    if not (attachments and (step.python.source or step.volatility or any(test.volatility for test in step.tests))):
        return []
    text = "\n".join([step.python.source, *(field.sql for field in sql_fields(step))])
    return [each for each in attachments if re.search(rf'(?i)(?<![\w$]){re.escape(each.alias)}"?\s*\.', text)]


def behind_views(tables: Iterable[Table], records: Mapping[Table, BuildRecord]) -> list[Attachment]:
    """Returns the databases that are read by the views among these tables, and by the views behind those."""
    found, waiting = list[Attachment](), list(tables)
    seen = set(waiting)
    for table in waiting:
        if record := records.get(table):
            found += record.attachments
            waiting += (fresh := set(map(Table.of, record.inputs)) - seen)
            seen |= fresh
    return found


def distinct(attachments: Iterable[Attachment]) -> list[Attachment]:
    """Returns each database once. Raises LakemillError where two have one alias."""
    by_alias: dict[str, Attachment] = {}
    for each in attachments:
        if by_alias.setdefault(fold(each.alias), each).location != each.location:
            raise LakemillError(
                Reason.BAD_QUERY,
                f"this reads two databases that are both attached as {each.alias!r}, each by its own project: give one "
                "another `alias`, or store what is read from it with `materialized: table`",
            )
    return list(by_alias.values())
