"""What the planner and the sessions agree on about refreshing a table from what changed."""

from lakemill.hooks import has_working_hooks, statements_of
from lakemill.kinds import kind_of
from lakemill.v1.step_pb2 import REFRESH_MODE_FULL, REFRESH_MODE_INCREMENTAL, Step

# Each fold has a table of its own in the lake.
MAX_FOLDS = 8
STORED_IN_ORDER = "its rows are stored in the order of an ORDER BY"


def refresh_obstacle(step: Step) -> str:
    """Says why the step is always built in full, as far as that shows without a look at its SQL."""
    if not kind_of(step).is_refreshable:
        return "it is not a table of SQL"
    if step.refresh_mode == REFRESH_MODE_FULL:
        return "it sets `refresh_mode: full`"
    return obstacle_to_slices(step)


def obstacle_to_slices(step: Step) -> str:
    """Says why the query of a table or a view cannot be run over a part of its inputs."""
    if any(template.cause for template in step.deferred):
        return "its template is rendered by the run"
    # A setting may change what an expression gives, and the slices of one step serve others too.
    if has_working_hooks(step) or any(each.setting for each in statements_of(step)):
        return "it has hooks"
    if step.volatility:
        return f"it {step.volatility}"
    return "" if step.inputs else "it reads no table"


def must_keep_order(step: Step) -> bool:
    """A refresh promises the rows and not their order, but the readers in a dbt project may rely on that."""
    return step.stores_in_order and step.reads_in_order and step.refresh_mode != REFRESH_MODE_INCREMENTAL


def scan_name(number: int) -> str:
    """The queries of a recipe read the rows of a scan by this name, and the state of a fold by `state_name`."""
    return f"_lakemill_scan_{number}"


def state_name(number: int) -> str:
    return f"_lakemill_state_{number}"
