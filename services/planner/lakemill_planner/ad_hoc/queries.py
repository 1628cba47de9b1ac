"""Vets an ad hoc query, which may use the names of a project and of an environment."""

from lakemill.errors import LakemillError, Reason
from lakemill.v1.lake_pb2 import EXPLAIN_ANALYZE, EXPLAIN_PLAN, EXPLAIN_UNSPECIFIED, Explain
from lakemill.v1.planner_pb2 import VetQueryRequest, VetQueryResponse
from lakemill_common.extensions import at_hand
from lakemill_common.lake_settings import LakeSettings
from lakemill_planner.ad_hoc.names import QueryNames
from lakemill_planner.problems import ProjectError
from lakemill_planner.sql import ast, definitions, rewriting, vetting
from lakemill_planner.sql.text import tokens
from lakemill_planner.sql.volatility import is_built_in


def vet_query(request: VetQueryRequest, names: QueryNames, settings: LakeSettings) -> VetQueryResponse:
    text, scope = request.sql, vetting.Scope(settings)
    try:
        resolved = names.resolved(text) if request.project.has_template else text
        explain, sql = _without_explain(vetting.prepared(resolved))
        query = vetting.vet(sql, ast.parse(sql), scope)
        if not names.moved.keys().isdisjoint(query.tables):
            query = vetting.vet_text(rewriting.redirected(query.sql, ast.parse(query.sql), names.moved), scope)
        called = {call.name for call in (*query.parsed.functions, *query.parsed.table_functions)}
        unknown = {name for name in called if not is_built_in(name)}
        # A query has no project to list its extensions, so it gets those whose functions it calls.
        for name in at_hand(settings.engine) if unknown else ():
            if found := unknown & definitions.extension(name, settings.engine).keys():
                query.extensions, unknown = query.extensions | {name}, unknown - found
    except ProjectError as error:
        where = f"line {error.place.line}: " if error.place.line and "\n" in text.strip() else ""
        raise LakemillError(Reason.BAD_QUERY, where + error.message + (error.hint and f": {error.hint}")) from None
    # A macro of the lake may read any table.
    calls_macro = any(call.name in unknown for call in query.parsed.functions)
    reads_more = bool(query.outside or query.parsed.degraded or calls_macro)
    return VetQueryResponse(
        sql=query.sql,
        tables=[table.message for table in query.tables],
        reads_more=reads_more,
        extensions=sorted(query.extensions),
        explain=explain,
    )


def _without_explain(sql: str) -> tuple[Explain.ValueType, str]:
    """Takes EXPLAIN or EXPLAIN ANALYZE off the start, so that what follows is vetted as any query is."""
    found = tokens(sql)[:3] if "explain" in sql.lower() else []
    match [token.word for token in found]:
        case ["explain", "analyze" | "analyse", _]:
            explain, start = EXPLAIN_ANALYZE, found[2].start
        case ["explain", _, *_]:
            explain, start = EXPLAIN_PLAN, found[1].start
        case _:
            return EXPLAIN_UNSPECIFIED, sql
    return explain, "\n" * sql.count("\n", 0, start) + sql[start:]
