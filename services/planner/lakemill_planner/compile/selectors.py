"""The grammar of `--select`: terms, joined by spaces (either) and commas (both)."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lakemill.errors import LakemillError, Reason
from lakemill_planner import limits
from lakemill_planner.problems import did_you_mean

METHODS = (
    "tag",
    "path",
    "file",
    "fqn",
    "package",
    "version",
    "group",
    "source",
    "config.materialized",
    "resource_type",
    "selector",
    "test_type",
    "test_name",
    "unit_test",
)
# dbt selects by these what is no step here, so in selectors.yml they match nothing.
OTHER_METHODS = ("exposure", "metric", "semantic_model", "saved_query")

_TERM = re.compile(r"(?:(\d{0,9})(\+))?([^+]+?)(?:(\+)(\d{0,9}))?", re.ASCII | re.DOTALL)


class Term(NamedTuple):
    """One word of a selector, such as `+tag:daily`."""

    text: str
    method: str
    value: str
    # How many steps to follow. None for all.
    up: int | None
    down: int | None
    # The ancestors of its descendants count too.
    is_closed: bool


def parse(selectors: Iterable[str], names_with_spaces: Iterable[str] = ()) -> list[list[Term]]:
    """Any of the lists, where a model must match all the terms of a list."""
    whole = {name.lower() for name in names_with_spaces}
    groups = []
    for selector in selectors:
        if not selector.strip():
            raise bad("a selector is empty")
        spaced = re.sub(r"(?<!\s)\s*+,\s*+", ",", selector)
        groups += [[selector]] if selector.strip("+").lower() in whole else [each.split(",") for each in spaced.split()]
    if sum(map(len, groups)) > limits.SELECTOR_TERMS:
        raise LakemillError(Reason.LIMIT_EXCEEDED, f"a selection may have {limits.SELECTOR_TERMS:,} terms")
    return [[_term(text) for text in group] for group in groups]


def bad(message: str) -> LakemillError:
    return LakemillError(Reason.BAD_SELECTOR, message)


def _term(text: str) -> Term:
    if not (found := _TERM.fullmatch(text.removeprefix("@"))):
        raise bad(f"{text!r} is not a selector: write it like model, +model, model+2, tag:daily or path:models/marts")
    up, has_up, body, has_down, down = found.groups()
    method, colon, value = body.partition(":")
    if not colon or method == "test":
        method, value = "", body
    elif method not in (*METHODS, *OTHER_METHODS) and not method.startswith("config."):
        raise bad(f"{text!r} has no known method: {did_you_mean(method, METHODS, 'use ' + ', '.join(METHODS))}")
    return Term(text, method, value, _steps(has_up, up), _steps(has_down, down), text.startswith("@"))


def _steps(sign: str | None, count: str) -> int | None:
    return (int(count) if count else None) if sign else 0
