"""This module says which parts of a target in dbt's profiles.yml may be sent and stored."""

import re
from collections.abc import Mapping
from typing import Any

PROFILES = "profiles.yml"

# Keys are listed, since a target for another warehouse may call its password anything.
_TARGET_KEYS = (
    *("type", "path", "database", "schema", "threads", "external_root"),
    *("attach", "extensions", "settings", "config_options"),
)
_ATTACH_KEYS = ("path", "alias", "type")
_SECRET_SETTING = re.compile(r"^(s3|azure|http)_|password|secret|token|credential|key", re.IGNORECASE)
_SECRET_PARAMETER = re.compile(
    r"""((?:password|token|secret|key)\s*=)(?:\s*'(?:[^'\\]|\\.)*'|\s+[^\s=]+(?!\S)|(?:\{\{.*?\}\}|\S)*)""",
    re.IGNORECASE,
)
_PASSWORD_IN_URL = re.compile(r"(://(?:\{\{[^{}]*\}\}|[^:/@{\s])*):.*@")
_TEXT_IN_TEMPLATE = re.compile(r"""(["'])(.*?)\1""")
_PLACEHOLDER = "hidden"


def without_secrets(target: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what Lakemill reads of a target. A password within an address is replaced by a placeholder."""
    kept = {key: value for key, value in target.items() if key in _TARGET_KEYS}
    for key, value in kept.items():
        if key == "attach":
            kept[key] = [_attachment(each) for each in (value if isinstance(value, list) else [value]) if each]
        elif isinstance(value, Mapping):
            kept[key] = {name: each for name, each in value.items() if not _SECRET_SETTING.search(str(name))}
        else:
            kept[key] = _address(value)
    return kept


def _attachment(entry: Any) -> Any:
    if not isinstance(entry, Mapping):
        return _address(entry)
    return {key: _address(value) for key, value in entry.items() if key in _ATTACH_KEYS}


def _address(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("{{") and value.endswith("}}") and value.count("{{") == 1:
        # The address may be the default of an `env_var`, and the template around it must stay whole.
        return _TEXT_IN_TEMPLATE.sub(lambda text: f"{text[1]}{_address(text[2])}{text[1]}", value)
    start, mark, query = value.partition("?") if "://" in value else (value, "", "")
    parts = (_SECRET_PARAMETER.sub(rf"\1{_PLACEHOLDER}", part) for part in query.split("&"))
    address = _SECRET_PARAMETER.sub(rf"\1{_PLACEHOLDER}", start) + mark + "&".join(parts)
    return _PASSWORD_IN_URL.sub(rf"\1:{_PLACEHOLDER}@", address)
