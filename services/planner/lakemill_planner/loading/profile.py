"""Reads the fields of the dbt profile's target."""

import posixpath

from lakemill.v1.manifest_pb2 import ProjectSource
from lakemill_common.lake_settings import LakeSettings
from lakemill_planner.config import values
from lakemill_planner.config.files import Contents
from lakemill_planner.loading import attachments, engine_setup, targets
from lakemill_planner.loading.project_file import setting
from lakemill_planner.render.renderer import Renderer


def read_profile(contents: Contents, source: ProjectSource, renderer: Renderer, settings: LakeSettings) -> None:
    """Only the values that matter are rendered, so a profile's credentials are never asked for."""
    project = renderer.project
    if (output := targets.choose(contents, source, renderer)) is None:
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
    engine_setup.read(output, renderer, settings)
    for key in ("settings", "config_options"):
        if not setting(output.block(key), "preserve_insertion_order", values.flag, True, renderer):
            project.conventions = project.conventions._replace(keeps_row_order=False)
