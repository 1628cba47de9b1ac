"""Reads as much of Spark's SQL as a plan needs without a cluster: its quotes, its comments and its words."""

import re
from collections.abc import Mapping

# A hint looks like a comment, and counts as SQL.
_TOKEN = r"""(?P<gap>\s+|--(?:\\\n|[^\r\n])*|/\*(?!\+).*?\*/)|[rR]'[^']*'|'(?:\\.|[^'\\])*'|"[^"]*"|`[^`]*`|\w+|."""
_CALLED = (
    "curdate|input_file_name|java_method|monotonically_increasing_id|now|localtimestamp|rand|randn|random|randstr"
    "|reflect|shuffle|spark_partition_id|try_reflect|uniform|uuid"
)
_VOLATILE = re.compile(
    rf" (?:({_CALLED}) \(|(unix_timestamp) \( \)|(current_(?:date|time|timestamp)|tablesample) )", re.IGNORECASE
)


def with_names(sql: str, names: Mapping[str, str]) -> str:
    """Replaces each of those texts where it stands outside strings and comments, and drops a closing semicolon."""
    written = "".join(f"{re.escape(text)}|" for text in sorted(names, key=len, reverse=True))
    tokens = list(re.finditer(written + _TOKEN, sql, re.DOTALL))
    while tokens and (tokens[-1]["gap"] or tokens[-1][0] == ";"):
        tokens.pop()
    return "".join(names.get(token[0], token[0]) for token in tokens)


def without_comments(sql: str) -> str:
    """Gives the same text for queries that differ only in their comments, and in how they break and indent lines."""
    tokens = list(re.finditer(_TOKEN, sql, re.DOTALL))
    # Spark's comments nest, so what follows the first end of such a one may be anything.
    if any(token[0].startswith("/*") and "/*" in token[0][2:] for token in tokens):
        return sql
    return re.sub("\0+", " ", "".join("\0" if token["gap"] else token[0] for token in tokens)).strip()


def volatility(sql: str) -> str:
    """Says why the query may give other rows over the same inputs, if it may."""
    tokens = (token[0] for token in re.finditer(_TOKEN, sql, re.DOTALL) if not token["gap"])
    found = _VOLATILE.search(f" {' '.join(each if len(each) == 1 or each.isidentifier() else '?' for each in tokens)} ")
    return f"uses {found[found.lastindex or 0].lower()}" if found else ""
