"""Names a model's table. dbt puts the target's schema before a custom one, unless a macro says otherwise."""

from lakemill.tables import Table
from lakemill_planner.config.fields import Settings
from lakemill_planner.config.project import Project
from lakemill_planner.problems import Report
from lakemill_planner.render.renderer import Renderer, Rendering
from lakemill_planner.render.template import Template


def table_for(name: str, settings: Settings, report: Report, renderer: Renderer) -> Table:
    project, custom, alias = renderer.project, settings.get("schema"), settings.get("table_name")

    def generated(macro: str, argument: str | None) -> str:
        if not _is_defined(macro, settings.place.path, project):
            return ""
        rendering = Rendering(report, settings.place, settings=settings.for_templates(), is_snippet=True)
        package = project.package_of(settings.place.path)
        rendering.is_the_roots = not (package and macro in package.macros)
        call = Template(f"{{{{ {macro}(_custom, model) }}}}", None)
        return renderer.render(call, rendering, _custom=argument).sql.strip()

    is_prefixed = custom and project.conventions.prefixes_custom_schemas
    usual = f"{project.default_schema}_{custom}" if is_prefixed else custom or project.default_schema
    schema = settings.get("schema_name") or generated("generate_schema_name", custom) or usual
    return Table(schema, generated("generate_alias_name", alias) or alias or name)


def _is_defined(macro: str, path: str, project: Project) -> bool:
    """A package's own macro names only its own models, unless the project dispatches dbt's macros to it."""
    if macro in project.macros or macro in (project.package_of(path) or project).macros:
        return True
    consulted = (
        project.packages[name].macros for name in project.search_orders.get("dbt", ()) if name in project.packages
    )
    return any(prefix + macro in each for each in (project.macros, *consulted) for prefix in ("default__", "duckdb__"))
