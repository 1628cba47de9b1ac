"""The operations page's backup and restore, as they are written."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

from tests.deployment.rig.services import REPOSITORY, Deployment, deployed

EVENTS = "{{ config(materialized='incremental', unique_key='id', watermark='id') }} from {{ ref('sent') }}"


def follow(heading, deployment, folder, after_each_line=lambda line: None):
    page = (REPOSITORY / "docs/operations.md").read_text()
    script = re.search(rf"^### {heading}\n.*?```sh\n(.*?)```", page, re.DOTALL | re.MULTILINE)[1]
    env = {**deployment.settings, "PATH": f"{deployment.site.programs}:{deployment.env['PATH']}"}
    for line in script.splitlines():
        subprocess.run(["bash", "-ec", line], cwd=folder, env=env, check=True)
        after_each_line(line)


def test_a_restored_deployment_has_its_rows_history_and_tokens_and_carries_on(site, tmp_path):
    with deployed(site) as lost:
        editor = lost.user("editor")
        editor.write({"seeds/sent.csv": "id\n1\n2\n", "events.sql": EVENTS})
        editor.build()
        saved_run = editor.last_run["id"]

        def work_on(line):
            """Between the dumps the project is taken over, and built again."""
            if "catalog.dump" in line:
                site.psql(lost.settings["LAKEMILL_DATABASE_URL"], "update slots set epoch = epoch + 1")
                editor.write({"seeds/sent.csv": "id\n1\n2\n3\n"})
                editor.build()

        follow("Back up", lost, tmp_path, work_on)
        editor.write({"seeds/sent.csv": "id\n1\n2\n3\n4\n"})
        editor.build()
    data = lost.settings["LAKEMILL_LAKE_DATA"]
    shutil.rmtree(data)
    Path(data).mkdir()

    with contextlib.closing(Deployment(site, LAKEMILL_LAKE_DATA=data)) as restored:
        follow("Restore", restored, tmp_path)
        restored.up()
        editor.env["LAKEMILL_SERVER"] = restored.server
        rows = f"from {editor.schema}.events order by id"
        assert editor.query(rows) == [(1,), (2,), (3,)]
        assert [run["id"] for run in editor.json("runs", editor.name)["runs"]] == [saved_run]
        editor.build()
        assert editor.query(rows) == [(1,), (2,), (3,), (4,)]
