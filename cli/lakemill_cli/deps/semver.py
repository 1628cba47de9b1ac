"""Compares versions of packages, and checks them against requirements such as `>=1.0.0`."""

import operator
import re
from collections.abc import Iterable

from lakemill_cli.refusal import RefusalError

_VERSION = re.compile(r"(>=|<=|>|<|=|)(\d+)\.(\d+)\.(\d+)(?:-?([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?", re.ASCII)
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "=": operator.eq}

Key = tuple[tuple[int, ...], bool, tuple[tuple[bool, int, str], ...]]


def sort_key(version: str) -> Key:
    """A prerelease comes before its release, and the numbers in its tag compare as numbers."""
    _, *numbers, tag = _parsed(version).groups("")
    parts = tuple((False, int(part), "") if part.isdigit() else (True, 0, part) for part in tag.split("."))
    return tuple(map(int, numbers)), not tag, parts


def is_prerelease(version: str) -> bool:
    return bool(_parsed(version)[5])


def satisfies(version: str, requirements: Iterable[str]) -> bool:
    return all(_satisfies(version, each) for each in requirements)


def _satisfies(version: str, requirement: str) -> bool:
    sign, key, bound = _parsed(requirement)[1] or "=", sort_key(version), sort_key(requirement)
    # `<2.0.0` is meant to keep out all of version 2, its prereleases too.
    if sign == "<" and not is_prerelease(requirement):
        return key[0] < bound[0]
    return bool(_COMPARISONS[sign](key, bound))


def _parsed(text: str) -> re.Match[str]:
    if not (found := _VERSION.fullmatch(text.strip())):
        raise RefusalError(f"{text!r} is not a version: write it like 1.3.0, or like ['>=1.0.0', '<2.0.0']")
    return found
