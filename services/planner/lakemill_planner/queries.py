"""Vets an ad hoc query, which comes without a project."""

from lakemill.errors import LakemillError, Reason
from lakemill.v1.planner_pb2 import VetQueryResponse
from lakemill_common.lake_settings import LakeSettings
from lakemill_planner.problems import ProjectError
from lakemill_planner.sql import ast, vetting
from lakemill_planner.sql.volatility import is_built_in


def vet_query(text: str, settings: LakeSettings) -> VetQueryResponse:
    try:
        sql = vetting.prepared(text)
        query = vetting.vet(sql, ast.parse(sql), vetting.Scope(settings))
    except ProjectError as error:
        where = f"line {error.place.line}: " if error.place.line and "\n" in text.strip() else ""
        raise LakemillError(Reason.BAD_QUERY, where + error.message + (error.hint and f": {error.hint}")) from None
    # A macro of the lake may read any table.
    calls_macro = not all(is_built_in(call.name) for call in query.parsed.functions)
    reads_more = bool(query.outside or query.parsed.degraded or calls_macro)
    return VetQueryResponse(sql=query.sql, tables=[table.message for table in query.tables], reads_more=reads_more)
