"""Reads `extensions` and `settings`, from the project file or a dbt profile."""

from typing import Any

from lakemill.tables import fold
from lakemill_common.engine_options import BUILT_IN_EXTENSIONS
from lakemill_common.lake_settings import LakeSettings
from lakemill_planner.config import values
from lakemill_planner.config.yamltext import Block
from lakemill_planner.loading.project_file import setting
from lakemill_planner.problems import ProjectError
from lakemill_planner.render.renderer import Renderer
from lakemill_planner.sql import definitions, engine_settings


def read(block: Block, renderer: Renderer, settings: LakeSettings) -> None:
    project, place = renderer.project, block.place_of("extensions")
    # A profile often lists extensions that only its other tools use. A model that needs one fails to bind.
    say = project.report.warn if project.conventions.tolerates_mistakes else project.report.error
    for name in setting(block, "extensions", _extension_names, list[str](), renderer):
        try:
            if name not in BUILT_IN_EXTENSIONS:
                project.extensions[name] = definitions.extension(name, settings.engine)
        except ProjectError as error:
            say("extension_left_out", error.message, place, error.hint)
            project.report.uncacheable = True
    for given in (block.block("config_options"), block.block("settings")):
        # The others are not even rendered, since they may ask for credentials.
        for key in (key for key in given if not engine_settings.is_harmless(key)):
            with project.report.catching(key, given.place_of(key)):
                name, value = engine_settings.checked(
                    key, setting(given, key, values.name, None, renderer), settings.engine
                )
                project.engine_settings = engine_settings.changed(project.engine_settings, name, value)


def _extension_names(value: Any) -> list[str]:
    entries = value if isinstance(value, list) else [value]
    return [fold(values.name(each.get("name") if isinstance(each, dict) else each)) for each in entries]
