import re
import subprocess
import sys

from tests.deployment.rig.services import REPOSITORY

CLIENT = REPOSITORY / "examples/grpc_client.py"


def test_the_example_client_builds_a_project_with_the_stubs_alone(deployment):
    editor = deployment.user("editor")
    editor.write({"seeds/stores.csv": "id\n1\n2\n", "total.sql": "select count(*) from {{ ref('stores') }}"})
    printed = subprocess.check_output([sys.executable, CLIENT, editor.dir], env=editor.env, text=True)
    assert printed.split() == ["stores", "STEP_STATE_BUILT", "total", "STEP_STATE_BUILT"]
    assert editor.query(f"from {editor.schema}.total") == [(2,)]
    assert re.findall(r"^(?:from|import) (lakemill\S*)", CLIENT.read_text(), re.MULTILINE) == ["lakemill.v1"]
