"""Interlace, which like SQLMesh builds each version of a model once, and publishes it through a view."""

import json

import yaml

from benchmarks.measure import Sample
from benchmarks.project import Model
from benchmarks.tools.peers import DUCKDB_SETTINGS, NEWER_PYTHON, THREADS, Peer

# It takes no settings for DuckDB, but it imports the Python files among its models before it connects.
_SETTINGS_FILE = f"""import functools
import duckdb
duckdb.connect = functools.partial(duckdb.connect, config={DUCKDB_SETTINGS})
"""


class Interlaced(Peer):
    name = "interlaced"
    program = "interlace"
    python = NEWER_PYTHON
    requirements = ("interlaced==2.8.8", "sqlglot[c]==30.35.0")

    def render(self) -> dict[str, str]:
        return {
            "interlace.yaml": yaml.dump({"name": "bench", "database": str(self.database), "parallelism": THREADS}),
            "models/settings.py": _SETTINGS_FILE,
            **{f"models/{model.name}.sql": _file(model) for model in self.project.models},
        }

    def prepare(self) -> None:
        """A model cannot ask whether it exists yet. So its first build reads a stand-in, which it then replaces."""
        super().prepare()
        for model in self.project.models:
            if model.materialized == "incremental":
                with self.connect() as database:
                    database.execute(f"create view main.{model.name} as select -1 as {model.watermark}")

    def build(self) -> Sample:
        return self.run("apply", "--force")

    def build_next_hour(self) -> Sample:
        return self.run("run")

    def ci(self) -> Sample:
        # Unselected, it would give the new environment every model, and run all their checks.
        return self.run("apply", "--force", "--env", "ci", *(f"--select={edit}" for edit in self.edits))


def _file(model: Model) -> str:
    config: dict[str, object] = {"materialise": "view" if model.materialized == "view" else "virtual"}
    query = model.query()
    if model.materialized == "incremental":
        config |= {"strategy": "merge", "key": model.key}
        query = model.newer_rows(query, f"main.{model.name}")
    if model.key:
        config["checks"] = [{"not_null": model.key}, {"unique": model.key}]
    return f"/* interlace: {json.dumps(config)} */\n{query}\n"
