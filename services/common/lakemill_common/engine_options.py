"""Which of DuckDB's extensions and settings the operator lets projects use, and where the extensions come from."""

from dataclasses import dataclass

from lakemill_common import settings

# Every session has these, or has them whenever a location needs them.
BUILT_IN_EXTENSIONS = frozenset(
    {"core_functions", "ducklake", "httpfs", "icu", "json", "parquet", "postgres", "postgres_scanner"}
)
# These add types, functions and file formats, and open no connection of their own.
_LOCAL_EXTENSIONS = "encodings,excel,fts,inet,spatial,vss"
# These change only what a query means.
_SETTINGS = (
    "binary_as_string,calendar,default_null_order,default_order,disable_timestamptz_casts,geometry_always_xy,"
    "ieee_floating_point_ops,integer_division,lambda_syntax,old_implicit_casting,order_by_non_integer_literal,"
    "pivot_limit,preserve_identifier_case,scalar_subquery_error_on_multiple_rows,timezone"
)


@dataclass(frozen=True)
class EngineOptions:
    """The operator's lists of extensions and settings, with the places that extensions are taken from."""

    extensions: tuple[str, ...] = ()
    # In lower case.
    settings: tuple[str, ...] = tuple(_SETTINGS.split(","))
    # As in DuckDB's INSTALL ... FROM: `core` or a URL. Nothing is downloaded when it is empty.
    repository: str = ""
    # Where DuckDB keeps what it has downloaded. Empty for its own default.
    directory: str = ""

    @classmethod
    def from_env(cls, is_local: bool) -> "EngineOptions":
        return cls(
            extensions=settings.items("ALLOWED_EXTENSIONS", _LOCAL_EXTENSIONS if is_local else ""),
            settings=tuple(name.lower() for name in settings.items("ALLOWED_SETTINGS", _SETTINGS)),
            repository=settings.text("EXTENSION_REPOSITORY"),
            directory=settings.text("EXTENSION_DIRECTORY"),
        )
