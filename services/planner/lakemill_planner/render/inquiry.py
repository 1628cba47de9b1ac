"""Defines how a template learns of the lake and of the run, and what happens while a plan cannot tell it yet."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from lakemill.v1.rendering_pb2 import RunFacts
from lakemill_common.batching import Span
from lakemill_planner.problems import unsupported
from lakemill_planner.render.adapter import Adapter, Answers, Described, ShapeQuestion

# Why a template is deferred. Each follows "it", or "the template".
RUNS_A_QUERY = "runs a query"
READS_THE_CLOCK = "reads the time or the id of the run"
READS_THE_RUN = "asks how the run was started"
READS_THE_BATCH = "reads `model.batch`"
READS_THE_GRAPH = "reads `graph`"


class Rows(NamedTuple):
    """Holds the result of a template's query."""

    # Each column's name and type.
    columns: Sequence[tuple[str, str]]
    rows: list[list[Any]]


class Unanswered(BaseException):
    """Ends a rendering at a question that has no answer yet. It is no error, so nothing on its way may catch it."""


class Inquiry:
    """Answers the questions of one rendering. This one serves settings and names, which cannot wait for a run."""

    # What templates see as `execute`, once every model is declared.
    executes = True
    # What reads the clock here keeps the time of the plan.
    freezes_clock = True

    def __init__(self) -> None:
        # The texts of the templates and macros that ran.
        self.texts: set[str] = set()
        # What `statement` keeps for `load_result`.
        self.results: dict[str, Any] = {}
        self.printed: list[str] = []

    def describe(self, question: ShapeQuestion) -> Described | None:
        """Returns None for a missing table."""
        raise unsupported("asking about a table here", "ask in a model, a test or a hook")

    def query(self, sql: str) -> Rows:
        raise unsupported("running a query here", "run it in a model, a test or a hook")

    def run(self, cause: str) -> RunFacts:
        """`cause` says what the template wants of it."""
        facts = RunFacts(id="plan", command="build")
        facts.start_time.GetCurrentTime()
        return facts

    def batch(self) -> Span:
        """Returns the batch of a microbatch model. Before the run any will do."""
        return Span(datetime(2000, 1, 1, tzinfo=UTC), datetime(2000, 1, 2, tzinfo=UTC))

    def full_refresh(self) -> bool:
        return False

    def graph(self) -> dict[str, dict[str, Any]]:
        """As in dbt, it is empty until `execute` is true."""
        return {name: {} for name in ("nodes", "sources", "exposures", "metrics", "groups", "semantic_models")}


class Sketch(Inquiry):
    """Renders with `execute` false, as dbt does when it parses. That shows what a deferred template refers to."""

    executes = freezes_clock = False


class Trial(Inquiry):
    """Renders for a plan, which knows the columns of most tables, no rows, and nothing of the run."""

    freezes_clock = False

    def __init__(self, adapter: Adapter | None, *, refreshing: bool = False) -> None:
        super().__init__()
        self._adapter, self._refreshing = adapter, refreshing
        self.answers: Answers = {}
        # Why the run has to render the template, if it has.
        self.cause = ""
        # The query at which the rendering ended.
        self.question = ""
        self.asks_if_refreshing = False

    def describe(self, question: ShapeQuestion) -> Described:
        answer = self.answers[question] = self._adapter.describe(question) if self._adapter else None
        if not answer:
            self.cause = f"asks about {question.table}, whose columns are not known yet"
            raise Unanswered
        return answer

    def query(self, sql: str) -> Rows:
        self.cause, self.question = RUNS_A_QUERY, sql
        raise Unanswered

    def run(self, cause: str) -> RunFacts:
        self.cause = self.cause or cause
        return super().run(cause)

    def batch(self) -> Span:
        self.cause = self.cause or READS_THE_BATCH
        return super().batch()

    def full_refresh(self) -> bool:
        self.asks_if_refreshing = True
        return self._refreshing

    def graph(self) -> dict[str, dict[str, Any]]:
        # It holds the edges of every node, which are not known while the nodes are being rendered.
        self.cause = READS_THE_GRAPH
        raise Unanswered
