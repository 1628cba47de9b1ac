"""Lists come in pages, each starting after the last key of the one before."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from lakemill.errors import LakemillError, Reason
from lakemill_catalog.database import Row

T = TypeVar("T")

_DEFAULT_SIZE = 100
_MAX_SIZE = 1000


class Paged(Protocol):
    """This is any request for one page of a list."""

    page_size: int
    page_token: str


def limit(request: Paged) -> int:
    """How many rows to fetch: one more than the page, to learn whether another follows."""
    return min(max(request.page_size, 0) or _DEFAULT_SIZE, _MAX_SIZE) + 1


def number_token(request: Paged) -> int | None:
    token = request.page_token
    if token and not (token.isascii() and token.isdigit() and len(token) < 19):
        raise LakemillError(Reason.INVALID_ARGUMENT, "page_token is not one that this list gave")
    return int(token) if token else None


def split(rows: Sequence[Row], request: Paged, key: str) -> tuple[Sequence[Row], str]:
    """Returns the page's rows, and the token of the next page."""
    return split_by(rows, request, lambda row: str(row[key]))


def split_by(items: Sequence[T], request: Paged, token_of: Callable[[T], str]) -> tuple[Sequence[T], str]:
    return (items[:-1], token_of(items[-2])) if len(items) == limit(request) else (items, "")
