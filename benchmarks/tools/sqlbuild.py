"""SQLBuild, which compiles and plans in Rust, and builds all that is selected."""

import json

from benchmarks.measure import Sample
from benchmarks.project import Model
from benchmarks.tools.peers import DUCKDB_SETTINGS, NEWER_PYTHON, THREADS, Peer


class SqlBuild(Peer):
    name = program = "sqlbuild"
    python = NEWER_PYTHON
    requirements = ("sqlbuild==0.182.0",)

    def render(self) -> dict[str, str]:
        settings = ", ".join(f"{name} = {json.dumps(value)}" for name, value in DUCKDB_SETTINGS.items())
        config = f"""name = "bench"
adapter = "duckdb"
default_target = "prod"
connections.local = {{ database = {json.dumps(str(self.database))}, settings = {{ {settings} }} }}
targets.prod.schema = "main"
targets.ci.schema = "ci"
recall.enabled = false

[settings]
concurrency = {THREADS}
sql_analysis = false
query_change_tracking = false
table_promotion_mode = "immediate"
default_audit_run_scope = "final"
"""
        return {"sqlbuild_project.toml": config} | {f"models/{m.name}.sql": _file(m) for m in self.project.models}

    def build(self) -> Sample:
        return self.run("build")

    def build_edits(self) -> Sample:
        return self.run("build", *self.edits)

    def ci(self) -> Sample:
        return self.run("build", *self.edits, "--target", "ci", "--defer-to", "prod")


def _file(model: Model) -> str:
    # A description is required.
    fields = [f'description "{model.name}"', f"materialized {model.materialized}"]
    if model.materialized == "incremental":
        parent, column = model.watermark_from
        fields += [
            "incremental_strategy delete_insert",
            f"cursor {model.watermark}, cursor_type integer, cursor_inputs ({parent} {column})",
        ]
    if model.key:
        fields.append(f"columns ({model.key} (audits [not_null, unique]))")
    query = model.query('__ref("{}")'.format)
    return f"MODEL ({', '.join(fields)});\n{query}\n"
