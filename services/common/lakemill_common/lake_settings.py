"""Where the lake is, and what else its queries may reach."""

import os
import re
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from lakemill.tables import identifier, literal
from lakemill_common import settings

# What every session calls the lake.
ALIAS = "lake"


@dataclass(frozen=True)
class LakeSettings:
    url: str = field(repr=False)
    # A folder or an s3:// prefix, with a closing slash.
    data: str
    # The services run as the user, on the user's machine, so the user's files are open.
    local_files: bool = False
    # Folders, URL prefixes and databases that models may read.
    allowed_locations: tuple[str, ...] = ()
    s3: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def from_env(cls) -> "LakeSettings":
        data = settings.required("LAKE_DATA")
        s3 = {key: settings.text(f"S3_{key}") for key in ("ENDPOINT", "REGION", "KEY_ID", "SECRET", "URL_STYLE")}
        s3["USE_SSL"] = "" if settings.flag("S3_USE_SSL", default=True) else "false"
        return cls(
            url=settings.required("LAKE_URL"),
            data=(data if "://" in data else str(Path(data).absolute())).rstrip("/") + "/",
            local_files=settings.flag("LOCAL_FILES"),
            allowed_locations=settings.items("ALLOWED_LOCATIONS"),
            s3={key: value for key, value in s3.items() if value},
        )

    @property
    def uses_network(self) -> bool:
        return any(re.match("(s3|https?)://", place) for place in (self.data, *self.allowed_locations))

    def load_sql(self) -> list[str]:
        names = ("postgres_scanner", "ducklake", *(["httpfs"] if self.uses_network else []))
        return [f"LOAD {literal(extension_file(name))}" for name in names]

    def attach_sql(self, *options: str) -> list[str]:
        """Statements that open the lake. Credentials go in secrets, which no query can read back."""
        statements = [f"CREATE OR REPLACE SECRET lakemill_metadata (TYPE postgres, URI {literal(self.url)})"]
        if self.s3:
            s3 = ", ".join(f"{key} {literal(value)}" for key, value in self.s3.items())
            statements.append(f"CREATE OR REPLACE SECRET lakemill_storage (TYPE s3, {s3})")
        # Inlined rows make DDL twice as slow, and make tiny tables behave unlike large ones.
        all_options = ", ".join(("META_SECRET 'lakemill_metadata'", "DATA_INLINING_ROW_LIMIT 0", *options))
        return [*statements, f"ATTACH 'ducklake:postgres:' AS {identifier(ALIAS)} ({all_options})", f"USE {ALIAS}"]

    def redact(self, text: str) -> str:
        """DuckDB's errors may quote a connection string."""
        parts = urlsplit(self.url)
        password = parts.password or parse_qs(parts.query).get("password", [""])[0]
        secrets = (password, unquote(password), os.environ.get("PGPASSWORD"), self.s3.get("SECRET"))
        for secret in filter(None, secrets):
            text = text.replace(secret, "***")
        return text


def extension_file(name: str) -> str:
    """DuckDB's signed extension, from the package that carries it, so that nothing is downloaded."""
    [release] = (resources.files(f"duckdb_extension_{name}") / "extensions").iterdir()
    return str(release / f"{name}.duckdb_extension")
