"""Keeps credentials out of logs and errors, where drivers and servers like to quote them."""

import os
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

_URLS = ("LAKEMILL_DATABASE_URL", "LAKEMILL_LAKE_URL")
_SECRETS = (
    "LAKEMILL_ADMIN_TOKEN",
    "LAKEMILL_S3_SECRET",
    "LAKEMILL_S3_SESSION_TOKEN",
    "LAKEMILL_SERVICE_TOKEN",
    "LAKEMILL_SPARK_TOKEN",
    "LAKEMILL_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "PGPASSWORD",
)
_PASSWORD = re.compile(r"://[^:/@]*:([^?]+)@|password=([^&\s]+)")
# A role's token is known only to DuckDB, so it is told by the places in which S3's errors quote one.
_ROLE_TOKEN = re.compile(r"(<Token-\d+>|x-amz-security-token[:=] ?)[^\s<&]+", re.IGNORECASE)


def of_this_process() -> list[str]:
    in_urls = (password for name in _URLS for password in passwords_in(os.environ.get(name, "")))
    return [*in_urls, *(os.environ.get(name, "").strip() for name in _SECRETS)]


def passwords_in(url: str) -> list[str]:
    return [before_host or as_option for before_host, as_option in _PASSWORD.findall(url)]


def spellings(secrets: Iterable[str]) -> list[str]:
    """Longest first, so that a secret that holds another is hidden whole."""
    spelled = {spelling for each in secrets if each for spelling in (each, unquote(each), quote(each, safe=""))}
    return sorted(spelled, key=len, reverse=True)


def redact(text: str, spelled: Iterable[str]) -> str:
    for secret in spelled:
        text = text.replace(secret, "***")
    return _ROLE_TOKEN.sub(r"\1***", text)
