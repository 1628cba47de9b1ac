"""Where the lake is, and what else its queries may reach."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote

from lakemill.extension_files import extension_file
from lakemill.tables import identifier, literal
from lakemill_common import credentials, settings
from lakemill_common.engine_options import EngineOptions
from lakemill_common.settings import SettingsError

# What every session calls the lake.
ALIAS = "lake"

# A platform sets one of these when it gives the process a role.
_ROLE_VARIABLES = ("WEB_IDENTITY_TOKEN_FILE", "CONTAINER_CREDENTIALS_FULL_URI", "CONTAINER_CREDENTIALS_RELATIVE_URI")


@dataclass(frozen=True)
class LakeSettings:
    """The addresses and credentials of the lake, and the SQL that opens it."""

    url: str = field(repr=False)
    # A folder or an s3:// prefix, with a closing slash.
    data: str
    # The services run as the user, on the user's machine, so the user's files are open.
    local_files: bool = False
    # Folders, URL prefixes and databases that models may read.
    allowed_locations: tuple[str, ...] = ()
    # The options of DuckDB's S3 secret.
    s3: dict[str, str] = field(default_factory=dict, repr=False)
    # Certificates to trust for S3 and https:// locations, in place of the public ones.
    storage_ca: str = ""
    # Folders and s3:// prefixes that exports may write to.
    export_locations: tuple[str, ...] = ()
    engine: EngineOptions = field(default_factory=EngineOptions)
    # A runner may bring a lake of an older DuckLake version up to date, which shuts older clients out.
    may_migrate: bool = False

    @classmethod
    def from_env(cls) -> "LakeSettings":
        url, data = settings.required("LAKE_URL"), settings.required("LAKE_DATA")
        # libpq would take the rest of such a password for a host or a database, and quote it in its error.
        if re.search(r"://[^:/@]*:[^?]*[@/][^?]*@", url):
            raise SettingsError("LAKEMILL_LAKE_URL: in the password, write @ as %40 and / as %2F")
        if "://" in data and not data.startswith("s3://"):
            raise SettingsError("LAKEMILL_LAKE_DATA must be a folder or start with s3://")
        allowed, exported = settings.items("ALLOWED_LOCATIONS"), settings.items("EXPORT_LOCATIONS")
        return cls(
            url=url,
            data=(data if "://" in data else str(Path(data).absolute())).rstrip("/") + "/",
            local_files=settings.flag("LOCAL_FILES"),
            allowed_locations=allowed,
            s3=_s3_options() if any(place.startswith("s3://") for place in (data, *allowed, *exported)) else {},
            export_locations=exported,
            engine=EngineOptions.from_env(settings.flag("LOCAL_FILES")),
            storage_ca=settings.text("S3_CA"),
            may_migrate=settings.flag("MIGRATE_LAKE"),
        )

    def for_long_transactions(self) -> "LakeSettings":
        """DuckLake leaves its Postgres transaction idle while a statement runs, and managed servers end those."""
        address, _, query = self.url.partition("?")
        parameters = dict(each.partition("=")[::2] for each in query.split("&") if each)
        own = unquote(parameters["options"]) if "options" in parameters else os.environ.get("PGOPTIONS", "")
        parameters["options"] = quote(f"-c idle_in_transaction_session_timeout=0 {own}".strip())
        return replace(self, url=f"{address}?{'&'.join(map('='.join, parameters.items()))}")

    @property
    def uses_network(self) -> bool:
        return any(
            re.match("(s3|https?)://", place) for place in (self.data, *self.allowed_locations, *self.export_locations)
        )

    @property
    def uses_role(self) -> bool:
        return "PROVIDER" in self.s3

    def load_sql(self, for_lake: bool = True) -> list[str]:
        names = ["postgres_scanner", "ducklake"] * for_lake + ["aws"] * self.uses_role
        loads = [f"LOAD {literal(extension_file(name))}" for name in names]
        return [*loads, *(httpfs_sql() if self.uses_network else []), *self.trust_sql()]

    def trust_sql(self) -> list[str]:
        is_needed = self.uses_network and self.storage_ca
        return [f"SET GLOBAL ca_cert_file = {literal(self.storage_ca)}"] if is_needed else []

    def storage_sql(self) -> list[str]:
        """Without this, s3:// means AWS's own server, and no keys."""
        options = ", ".join(f"{key} {literal(value)}" for key, value in self.s3.items())
        return [f"CREATE OR REPLACE SECRET lakemill_storage (TYPE s3, {options})"] if options else []

    def attach_sql(self, *options: str) -> list[str]:
        """Statements that open the lake. Credentials go in secrets, which no query can read back."""
        statements = [f"CREATE OR REPLACE SECRET lakemill_metadata (TYPE postgres, URI {literal(self.url)})"]
        statements += self.storage_sql()
        # Inlined rows make DDL twice as slow, and make tiny tables behave unlike large ones.
        all_options = ", ".join(
            (
                "META_SECRET 'lakemill_metadata'",
                f"DATA_PATH {literal(self.data)}",
                "DATA_INLINING_ROW_LIMIT 0",
                *options,
            )
        )
        return [*statements, f"ATTACH 'ducklake:postgres:' AS {identifier(ALIAS)} ({all_options})", f"USE {ALIAS}"]

    def redact(self, text: str) -> str:
        """DuckDB's errors may quote a connection string."""
        own = (*credentials.passwords_in(self.url), self.s3.get("SECRET", ""), self.s3.get("SESSION_TOKEN", ""))
        return credentials.redact(text, credentials.spellings([*own, *credentials.of_this_process()]))


def httpfs_sql() -> list[str]:
    """httpfs copies AWS's variables into settings, which unlike secrets can be read back. So they are emptied."""
    copied = ("s3_access_key_id", "s3_secret_access_key", "s3_session_token")
    return [f"LOAD {literal(extension_file('httpfs'))}", *(f"SET GLOBAL {name} = ''" for name in copied)]


def _s3_options() -> dict[str, str]:
    """Lakemill's settings, else the variables of AWS's own tools. Only a role's keys are looked up over the network."""
    keys = {
        "KEY_ID": settings.text("S3_KEY_ID"),
        "SECRET": settings.text("S3_SECRET"),
        "SESSION_TOKEN": settings.text("S3_SESSION_TOKEN"),
    }
    # The three belong together, so they come from one place.
    if not any(keys.values()):
        keys = dict(zip(keys, map(_aws, ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")), strict=True))
    if bool(keys["KEY_ID"]) != bool(keys["SECRET"]):
        raise SettingsError("set both LAKEMILL_S3_KEY_ID and LAKEMILL_S3_SECRET, or neither")
    if settings.flag("S3_USE_ROLE", not keys["KEY_ID"] and any(map(_aws, _ROLE_VARIABLES))):
        keys = {"PROVIDER": "credential_chain", "REFRESH": "auto"}
    scheme, _, host = settings.text("S3_ENDPOINT", _aws("ENDPOINT_URL_S3") or _aws("ENDPOINT_URL")).rpartition("://")
    options = {
        **keys,
        "REGION": settings.text("S3_REGION", _aws("REGION") or _aws("DEFAULT_REGION")),
        "ENDPOINT": host.rstrip("/"),
        "USE_SSL": "false" if scheme == "http" else "",
        # Servers other than AWS's seldom have a DNS name for each bucket.
        "URL_STYLE": settings.text("S3_URL_STYLE", "path" if host else ""),
    }
    return {key: value for key, value in options.items() if value}


def _aws(name: str) -> str:
    return os.environ.get(f"AWS_{name}", "").strip()
