"""Reads the packages that a folder declares or has locked, and writes the lock file as dbt does."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lakemill_cli.refusal import RefusalError

LOCK_FILE = "package-lock.yml"

_HASH_KEY = "sha1_hash"
_SECRET_PREFIX = "DBT_ENV_SECRET"
# For each kind of entry, its other fields with the defaults that dbt gives them before it takes the hash.
_FIELDS: dict[str, dict[str, Any]] = {
    "package": {"version": None, "install_prerelease": False},
    "git": {"revision": None, "warn-unpinned": None, "subdirectory": None},
    "local": {},
    "tarball": {},
}
_TEXT = r"""\s*(?:'([^']*)'|"([^"]*)")\s*"""
_LOOK_UP = re.compile(rf"\{{\{{-?\s*(env_var|var)\({_TEXT}(?:,{_TEXT})?\)\s*-?\}}\}}")


@dataclass(frozen=True)
class Declaration:
    """Holds one entry of packages.yml or of the lock file."""

    # The field that holds its address: `package`, `git`, `local` or `tarball`.
    kind: str
    fields: dict[str, Any]
    # The entry before its variables were filled in. Only this is shown or stored, since they may be secrets.
    written: dict[str, Any]

    @property
    def address(self) -> str:
        return str(self.fields[self.kind])

    @property
    def shown(self) -> str:
        return str(self.written[self.kind])

    @property
    def identity(self) -> tuple[str, str, str]:
        """Entries with one identity ask for the same package, perhaps at other versions."""
        return self.kind, self.address.removesuffix(".git"), str(self.fields.get("subdirectory") or "")


def declared_in(folder: Path, variables: Mapping[str, str]) -> list[Declaration]:
    paths = [folder / name for name in ("packages.yml", "dependencies.yml")]
    listed = {path: document["packages"] for path in paths if "packages" in (document := read_yaml(path))}
    if len(listed) > 1:
        raise RefusalError("both packages.yml and dependencies.yml list `packages`: keep them in one of the two")
    return [each for path, entries in listed.items() for each in declarations(entries, path.name, variables)]


def declarations(entries: Any, origin: str, variables: Mapping[str, str] | None) -> list[Declaration]:
    """With no `variables` the entries are taken as they are written."""
    if not isinstance(entries or [], list) or not all(isinstance(each, dict) for each in entries or []):
        raise RefusalError(f"{origin}: `packages` must be a list of entries such as `- package: dbt-labs/dbt_utils`")
    found = []
    for entry in entries or []:
        kinds = [kind for kind in _FIELDS if entry.get(kind)]
        if len(kinds) != 1:
            hint = " For a `private` package, give its `git` address" if "private" in entry else ""
            raise RefusalError(f"{origin}: each entry needs one of `package`, `git`, `local` and `tarball`.{hint}")
        fields = entry if variables is None else {key: rendered(value, variables) for key, value in entry.items()}
        found.append(Declaration(kinds[0], fields, entry))
    return found


def rendered(value: Any, variables: Mapping[str, str]) -> Any:
    """Fills in `env_var` and `var`, which is all the Jinja that such files have a use for."""

    def look_up(call: re.Match[str]) -> str:
        name, *default = (each for each in call.groups()[1:] if each is not None)
        known = os.environ if call[1] == "env_var" else variables
        if name not in known and not default:
            raise RefusalError(f"{call[0]} is not set: set it, or give it a default")
        return known[name] if name in known else default[0]

    if isinstance(value, list):
        return [rendered(each, variables) for each in value]
    if isinstance(value, str) and re.search(r"\{[{%]", _LOOK_UP.sub("", value)):
        raise RefusalError(f"cannot read {value!r}: only env_var('NAME') and var('NAME') work here, with any default")
    return _LOOK_UP.sub(look_up, value) if isinstance(value, str) else value


def without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if name.startswith(_SECRET_PREFIX) and value.strip():
            text = text.replace(value, "*****")
    return re.sub(r"(?<=://)[^/@\s]+@", "*****@", text)


def read_yaml(path: Path) -> dict[str, Any]:
    """A file that is missing or empty holds nothing."""
    try:
        document = yaml.safe_load(path.read_bytes()) if path.exists() else None
    except (yaml.YAMLError, RecursionError) as error:
        raise RefusalError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(document or {}, dict):
        raise RefusalError(f"{path} must hold `field: value` lines")
    return document or {}


def locked(folder: Path, declared: list[Declaration], variables: Mapping[str, str]) -> list[Declaration] | None:
    """Returns the lock file's entries, or None if it was not made from these declarations."""
    lock = read_yaml(folder / LOCK_FILE)
    return declarations(lock.get("packages"), LOCK_FILE, variables) if lock.get(_HASH_KEY) == _hash(declared) else None


def write_lock(folder: Path, declared: list[Declaration], entries: Iterable[dict[str, str]]) -> None:
    text = yaml.dump({"packages": list(entries), _HASH_KEY: _hash(declared)}, Dumper=_IndentingDumper)
    (folder / LOCK_FILE).write_text(text, "utf-8")


class _IndentingDumper(yaml.SafeDumper):
    """Indents lists as dbt does, so that the two tools never rewrite each other's lock file."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _hash(declared: list[Declaration]) -> str:
    texts = []
    for each in declared:
        defaults = _FIELDS[each.kind]
        given = {key: value for key, value in each.fields.items() if key in (each.kind, "name", *defaults)}
        texts.append(json.dumps({**defaults, **given, "unrendered": each.written}, sort_keys=True, default=str))
    return hashlib.sha1("\n".join(sorted(texts)).encode(), usedforsecurity=False).hexdigest()
