"""What every service needs to know of a step's hooks."""

from collections.abc import Iterable, Iterator

from lakemill.tables import Table, identifier, literal
from lakemill.v1.hooks_pb2 import HookStatement
from lakemill.v1.step_pb2 import Step

# The names of the steps that run a project's own hooks.
RUN_START, RUN_END = "on-run-start", "on-run-end"
# The first part of the path of a deferred hook.
HOOKS = "hooks"
# DuckDB's variable that tells an export which lake snapshot to read.
SNAPSHOT_VARIABLE = "lakemill_snapshot"
CREATING = (HookStatement.EFFECT_CREATE_TABLE, HookStatement.EFFECT_CREATE_VIEW)


def statements_of(step: Step) -> Iterator[HookStatement]:
    return (statement for hook in step.hooks for statement in hook.statements)


def has_working_hooks(step: Step) -> bool:
    """Whether its hooks may store or export rows."""
    idle = (HookStatement.EFFECT_NOTE, HookStatement.EFFECT_COMMENT, HookStatement.EFFECT_SET)
    return any(each.effect not in idle for each in statements_of(step)) or has_unseen_hooks(step)


def has_unseen_hooks(step: Step) -> bool:
    """Whether it has a deferred hook of which the plan saw nothing."""
    return any(each.path[0] == HOOKS and not step.hooks[int(each.path[1])].statements for each in step.deferred)


def target_of(statement: HookStatement) -> Table | None:
    """Returns the table or view of the lake that the statement writes."""
    return Table(statement.schema, statement.table) if statement.schema else None


def text_of(statement: HookStatement) -> str:
    """Returns the statement as users read it. It is empty for one that is passed over."""
    if statement.HasField("export"):
        export = statement.export
        return f"COPY ({export.sql}\n) TO {literal(export.path)} {export.options}".rstrip()
    if statement.effect == HookStatement.EFFECT_SET:
        return f"SET {statement.setting} = {literal(statement.value) if statement.HasField('value') else 'DEFAULT'}"
    name = ".".join(identifier(part) for part in (statement.schema, statement.table) if part)
    return " ".join(filter(None, (statement.head, name, statement.middle, statement.sql[statement.skip :])))


def hook_tables(steps: Iterable[Step], *, created: bool = False) -> list[Table]:
    """Returns what the steps' hooks are seen to write, or only what they create, apart from the steps' own tables."""
    found: dict[Table, None] = {}
    for step in (step for step in steps if step.hooks):
        own = {Table.of(output.target) for output in step.outputs}
        targets = (target_of(each) for each in statements_of(step) if not created or each.effect in CREATING)
        found |= {table: None for table in targets if table and table not in own}
    return list(found)


def place_in_environment(statements: Iterable[HookStatement], schema_prefix: str) -> None:
    """Whatever a hook writes lies in the environment, and it exports nothing. Its queries are redirected as any are."""
    for statement in statements:
        if statement.HasField("export"):
            note = f"nothing is exported to {statement.export.path}, since this is an environment"
            statement.CopyFrom(HookStatement(effect=HookStatement.EFFECT_NOTE, note=note))
        elif statement.schema:
            statement.schema = schema_prefix + statement.schema
