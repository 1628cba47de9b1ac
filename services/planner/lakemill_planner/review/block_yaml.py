"""This module writes plain data as YAML. PyYAML takes several times as long, which is seconds for 10,000 contracts."""

import functools
import re
from typing import Any

import yaml

_WORDS = re.compile(r"\w[\w.(),-]*( [\w.(),-]+)*", re.ASCII)
# These need no escape, and no note on their indentation or their last line.
_LINES = re.compile(r"[!-~][ -~\n]*\n[ -~]*[!-~]")
_RESOLVER: Any = yaml.resolver.Resolver()


def dump(document: dict[str, Any]) -> str:
    """Takes texts, whole numbers and booleans, in mappings and lists that are not empty. Keys must be plain words."""
    return _mapping(document, "\n") + "\n"


def _mapping(fields: dict[str, Any], margin: str) -> str:
    """`margin` is the start of a new line at the mapping's depth."""
    inner, lines = margin + "  ", []
    for key, value in fields.items():
        if isinstance(value, dict):
            lines.append(f"{key}:{inner}{_mapping(value, inner)}")
        elif isinstance(value, list):
            items = (_mapping(each, inner) if isinstance(each, dict) else _scalar(each, inner) for each in value)
            lines.append(f"{key}:{margin}- " + f"{margin}- ".join(items))
        else:
            lines.append(f"{key}: {_scalar(value, inner)}")
    return margin.join(lines)


@functools.lru_cache(maxsize=256, typed=True)
def _scalar(value: str | int, margin: str) -> str:
    if not isinstance(value, str):
        return str(value).lower()
    if _WORDS.fullmatch(value) and _RESOLVER.resolve(yaml.ScalarNode, value, (True, False)).endswith(":str"):
        return value
    if _LINES.fullmatch(value):
        return f"|-\n{value}".replace("\n", margin)
    return yaml.dump(value, Dumper=yaml.CSafeDumper, default_style='"', width=2**30, allow_unicode=True).rstrip("\n")
