"""Vets an ad hoc query, which comes without a project."""

from lakemill.errors import LakemillError, Reason
from lakemill.v1.planner_pb2 import VetQueryResponse
from lakemill_common.extensions import at_hand
from lakemill_common.lake_settings import LakeSettings
from lakemill_planner.problems import ProjectError
from lakemill_planner.sql import ast, definitions, vetting
from lakemill_planner.sql.volatility import is_built_in


def vet_query(text: str, settings: LakeSettings) -> VetQueryResponse:
    try:
        sql = vetting.prepared(text)
        query = vetting.vet(sql, ast.parse(sql), vetting.Scope(settings))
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
    )
