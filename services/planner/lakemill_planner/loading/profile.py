"""Reads the fields of the dbt profile's target."""

import posixpath
import re

from lakemill_common.lake_settings import LakeSettings
from lakemill_planner.config import values
from lakemill_planner.config.files import Contents
from lakemill_planner.config.yamltext import Block
from lakemill_planner.loading import attachments, targets
from lakemill_planner.loading.project_file import setting
from lakemill_planner.problems import unsupported
from lakemill_planner.render.renderer import Renderer

_UTC = ("utc", "etc/utc", "gmt")
# Settings of DuckDB that change how fast a query runs, and not what it gives.
_HARMLESS_SETTING = re.compile(
    r"threads|worker_threads|memory_limit|max_memory|(max_)?temp_directory(_size)?|preserve_insertion_order"
    r"|(s3|http|azure|autoinstall|autoload|enable_progress|enable_object|enable_http|checkpoint|wal|extension)_\w+"
    r"|allow_\w+_extensions|\w+_extension_repository|custom_user_agent|home_directory"
)


def read_profile(contents: Contents, asked: str, renderer: Renderer, settings: LakeSettings) -> None:
    """Only the values that matter are rendered, so a profile's credentials are never asked for."""
    project = renderer.project
    if (output := targets.choose(contents, asked, renderer)) is None:
        return
    chosen = project.profile_target
    if (kind := setting(output, "type", values.name, "duckdb", renderer)) != "duckdb":
        message = f"the target is {kind}, but the models will run on DuckDB"
        project.report.warn("other_adapter", message, output.place_of("type"))
    path = setting(output, "path", values.text, ":memory:", renderer).partition("?")[0]
    stem = posixpath.splitext(posixpath.basename(path.rpartition(":")[2]))[0]
    project.dbt_file = "" if ":" in path else path
    project.database = setting(output, "database", values.name, stem or "memory", renderer)
    project.default_schema = setting(output, "schema", values.name, "main", renderer)
    project.threads = setting(output, "threads", values.count, 0, renderer)
    if project.conventions.target_from_profile:
        project.target.update(name=chosen.name, target_name=chosen.name)
    project.target.update(profile_name=chosen.profile, path=path)
    project.target.update(external_root=setting(output, "external_root", values.text, ".", renderer))
    attachments.read(output, renderer, settings)
    for key in ("settings", "config_options"):
        _check_settings(output.block(key), renderer)
        if not setting(output.block(key), "preserve_insertion_order", values.flag, True, renderer):
            project.conventions = project.conventions._replace(keeps_row_order=False)


def _check_settings(block: Block, renderer: Renderer) -> None:
    for key in block:
        is_utc = key.lower() == "timezone" and setting(block, key, values.name, "", renderer).lower() in _UTC
        if not is_utc and not _HARMLESS_SETTING.fullmatch(key.lower()):
            error = unsupported(f"the DuckDB setting `{key}`", "sessions run in UTC, with DuckDB's defaults: remove it")
            renderer.project.report.add(error, block.place_of(key))
