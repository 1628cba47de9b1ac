"""Plans ephemeral models, which become part of the queries that read them (see `inlining`)."""

from lakemill.tables import RESERVED_PREFIX, Table
from lakemill_planner.config.project import Project
from lakemill_planner.kinds import KindRules


class Rules(KindRules):
    """An ephemeral model has a table's name only so that its readers can name it."""

    def table_for(self, name: str, usual: Table, project: Project) -> Table:
        # It must not hide a source that really has that name.
        return Table(f"{RESERVED_PREFIX}_ephemeral", name) if usual in project.source_tables else usual
