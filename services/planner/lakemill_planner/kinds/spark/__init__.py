"""Plans models with `engine: spark`, whose SQL is Spark's own and goes to the cluster as it is."""

import re
import time
from collections.abc import Mapping

from lakemill.kinds import materialized_as
from lakemill.tables import identifier
from lakemill.v1.step_pb2 import TableLayout
from lakemill_common import storage
from lakemill_common.spark import Cluster, NoSparkError, SparkError
from lakemill_common.spark.scans import without_rows
from lakemill_common.spark.types import quoted
from lakemill_planner.config import values
from lakemill_planner.config.fields import ENGINES, MATERIALIZATIONS
from lakemill_planner.config.table_layout import Key
from lakemill_planner.kinds import Bind, KindRules
from lakemill_planner.kinds.spark import text
from lakemill_planner.memo import digest
from lakemill_planner.nodes.draft import Declaration, Draft
from lakemill_planner.nodes.node import BODY, Node, Statement
from lakemill_planner.problems import Place, Report, unsupported
from lakemill_planner.render.template import Template

# The view under which an incremental model finds the rows that it has so far.
_THIS = "lakemill_this"
# A cluster that has only just started takes a while over its first query.
_ANALYSIS_SECONDS = 60
_LONG_WAIT_SECONDS = 15


class Rules(KindRules):
    """A Spark model's step carries its SQL, in which each input is a view, and DuckDB's query for each such view."""

    fields: Mapping[str, values.Reader] = {"engine": values.one_of(*ENGINES)}
    unchecked = "Spark has not analyzed it"
    # A server that gives no answer would cost each model the same wait. So it is left alone for as long again.
    _outage, _outage_ends = "", 0.0

    def settle(self, declared: Declaration) -> None:
        settings = declared.settings
        kind = materialized_as(MATERIALIZATIONS[settings.given.setdefault("materialized", "table")])
        if not kind.stores_rows or kind.keeps_versions:
            message, hint = f"a Spark model cannot be {kind.name!r}", "use `table` or `incremental`"
            declared.report.error("bad_value", message, settings.place_of("materialized"), hint)
        super().settle(declared)

    def layout(self, partitioned_by: list[Key], sorted_by: list[Key]) -> TableLayout:
        """The partition keys lead the order, so that readers skip files by their bounds.

        DuckLake reads the partition of an adopted file from the names of its folders, which cannot hold every value.
        """
        leading = (f"{key.sql if key.needs_time else identifier(key.column)} ASC NULLS LAST" for key in partitioned_by)
        return TableLayout(sorted_by=[*leading, *(key.sql for key in sorted_by)])

    def add_body(self, draft: Draft) -> None:
        node, body = draft.node, draft.node.step.spark
        names: dict[str, str] = {}
        body.source = _rendered(draft, names, incremental=False)
        node.step.source_lines.extend(Statement(body.source, node.settings.place, draft.declared.text).source_lines())
        if quoted(_THIS) in body.source:
            hint = "read {{ this }} only under is_incremental()"
            node.report.error("cycle", f"{node.name} reads its own table", node.settings.place, hint)
        if draft.asks_if_incremental and node.kind.holds_history:
            batch = _rendered(draft, names, incremental=True)
            body.incremental_source = "" if batch == body.source else batch
        draft.asks_if_incremental = bool(body.incremental_source)
        sources = (body.source, body.incremental_source)
        for relation, name in names.items():
            if any(quoted(name) in source for source in sources):
                query = draft.render(Template("", [f"FROM {relation}"]), node.settings.place)
                node.add(f"input:{name}", ("spark", "inputs", name), query)
        node.step.volatility = next(filter(None, map(text.volatility, sources)), "")
        node.fingerprint = digest("spark", *map(text.without_comments, sources))
        if node.settings.get("refresh_mode") == "incremental":
            error = unsupported("refreshing a Spark model", "use `materialized: incremental`")
            node.report.add(error, node.settings.place_of("refresh_mode"))

    def analyze(self, node: Node, bind: Bind, report: Report) -> storage.Shape | None:
        body, source, place = node.step.spark, node.step.spark.source, node.settings.place
        statements = {each.path[-1]: each for each in node.statements.values() if each.path[0] == "spark"}
        inputs = {name: bind(each) or () for name, each in statements.items() if name != _THIS}
        if node.report.failed or not all(inputs.values()):
            return None
        if (started := time.monotonic()) < self._outage_ends:
            _go_unchecked(node, self._outage, report)
            return None
        try:
            with Cluster.from_env().session(node.step.compute_profile or "default", _ANALYSIS_SECONDS) as spark:
                for name, shape in inputs.items():
                    spark.define(name, [without_rows(shape)])
                columns = spark.query(source).shape
                if source := body.incremental_source:
                    spark.define(_THIS, [without_rows(columns)])
                    spark.query(source)
                return columns
        except NoSparkError as error:
            if (waited := time.monotonic() - started) > _LONG_WAIT_SECONDS:
                self._outage, self._outage_ends = str(error), time.monotonic() + waited
            _go_unchecked(node, str(error), report)
        except SparkError as error:
            lines = node.step.source_lines[: error.line] if source == body.source else ()
            report.error("does_not_bind", str(error), Place(place.path, lines[-1]) if lines else place)
        except storage.UnstorableError as error:
            report.error("unstorable_type", error.message, place, error.hint)
        return None


def _go_unchecked(node: Node, why: str, report: Report) -> None:
    report.uncacheable = True
    report.warn("unchecked", f"this and what reads it went unchecked: {why}", node.settings.place)


def _rendered(draft: Draft, names: dict[str, str], *, incremental: bool) -> str:
    """Returns the model's SQL with a view in place of each relation, and adds those views to `names`."""
    node = draft.node
    planned = draft.render(draft.declared.body, node.settings.place, incremental=incremental)
    # The node gets the template's edges and questions, and no statement, since DuckDB must not parse this one.
    node.add(BODY, (), planned)
    node.statements.pop(BODY, None)
    if planned.cause:
        error = unsupported(f"a Spark model whose template {planned.cause}", "do that in the SQL, or in a parent model")
        node.report.add(error, node.settings.place)
    draft.asks_if_incremental |= planned.rendering.asks_if_incremental
    names[str(draft.this)] = _THIS
    relations = {target.table.sql: str(target.table) for target in node.refs.values()}
    relations |= {str(relation): ".".join(source) for source, relation in node.sources.items()}
    for relation, label in relations.items():
        # A model's bare name would give way to a CTE of that name.
        name = "lakemill_" + re.sub(r"\W", "_", label.lower(), flags=re.ASCII)
        names.setdefault(relation, f"{name}_{len(names)}" if name in names.values() else name)
    return text.with_names(planned.rendering.sql, {relation: quoted(name) for relation, name in names.items()})
