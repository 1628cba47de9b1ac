"""What a model reads, as lineage records it."""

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
    degraded = query.parsed.degraded
    return AstSummary(
        parser=ast.PARSER,
        parser_version=ast.VERSION,
        dialect=ast.DIALECT,
        status="degraded" if degraded else "ok",
        statement_count=1,
        tables=_refs(node, query.reads, produced),
        ctes=query.parsed.ctes,
        fallback_mode="token_scan" if degraded else "",
        error=degraded,
    )


def _refs(node: Node, reads: Iterable[Read], produced: Container[Table]) -> list[SourceRef]:
    """Each thing once, as it is first written."""
    distinct: dict[object, Read] = {}
    for read in reads:
        distinct.setdefault((read.kind, read.table if read.kind == _TABLE else read.raw), read)
    return [
        SourceRef(
            raw=read.raw,
            table=read.table.message if read.table else None,
            kind=read.kind,
            internal=read.kind == _TABLE and read.table in produced,
            source=next((".".join(names) for names, each in node.sources.items() if _comes_from(read, each)), ""),
        )
        for read in distinct.values()
    ]


def _comes_from(read: Read, source: Relation) -> bool:
    if source.sql:
        return read.raw.removesuffix(")") in source.sql
    return read.kind == _TABLE and read.table == Table(source.schema, source.identifier)
