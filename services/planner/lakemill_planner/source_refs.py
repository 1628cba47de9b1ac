"""Lists what a model reads, as lineage records it."""

from collections.abc import Container, Iterable

from lakemill.tables import Table
from lakemill.v1.manifest_pb2 import AstSummary, SourceKind, SourceRef
from lakemill_planner.config.relation import Relation
from lakemill_planner.nodes.node import Node
from lakemill_planner.sql import ast
from lakemill_planner.sql.vetting import Query, Read

_TABLE = SourceKind.SOURCE_KIND_TABLE


def source_refs(node: Node, produced: Container[Table]) -> list[SourceRef]:
    if node.is_check:
        sources = {".".join(names): str(relation) for names, relation in node.sources.items()}
        return [
            SourceRef(raw=raw, table=table.message, kind=_TABLE, source=source)
            for table in node.tables
            for source, raw in (sources or {"": str(table)}).items()
        ] or [SourceRef(raw=raw, kind=SourceKind.SOURCE_KIND_FILE, source=source) for source, raw in sources.items()]
    reads = (read for query in node.queries() for read in query.reads)
    return _refs(node, (read for read in reads if read.kind != _TABLE or read.table not in node.tables), produced)


def ast_summary(node: Node, query: Query, produced: Container[Table]) -> AstSummary:
    summary = AstSummary(status="ok", statement_count=1, tables=_refs(node, query.reads, produced))
    summary.parser, summary.parser_version, summary.dialect = ast.PARSER, ast.VERSION, ast.DIALECT
    summary.ctes.extend(query.parsed.ctes)
    if query.parsed.degraded:
        summary.status, summary.fallback_mode, summary.error = "degraded", "token_scan", query.parsed.degraded
    return summary


def _refs(node: Node, reads: Iterable[Read], produced: Container[Table]) -> list[SourceRef]:
    """Lists each table, file or function once, as it is first written."""
    distinct: dict[object, Read] = {}
    for read in reads:
        distinct.setdefault((read.kind, read.table if read.kind == _TABLE else read.raw), read)
    return [_ref(node, read, produced) for read in distinct.values()]


def _ref(node: Node, read: Read, produced: Container[Table]) -> SourceRef:
    sources = ((".".join(names), each.event_time) for names, each in node.sources.items() if _comes_from(read, each))
    source, event_time = next(sources, ("", ""))
    table, internal = read.table.message if read.table else None, read.kind == _TABLE and read.table in produced
    return SourceRef(raw=read.raw, table=table, kind=read.kind, internal=internal, source=source, event_time=event_time)


def _comes_from(read: Read, source: Relation) -> bool:
    if source.sql:
        return read.raw.removesuffix(")") in source.sql
    return read.kind == _TABLE and read.table == Table(source.schema, source.identifier)
