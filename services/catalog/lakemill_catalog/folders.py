"""On the local stack a project and each of its environments belong to one folder.

Two unrelated folders may have the same name, and must not share tables by accident. In a deployment no folder is
recorded, so nothing here refuses.
"""

from lakemill.errors import LakemillError, Reason
from lakemill.v1.manifest_pb2 import Diagnostic
from lakemill.v1.step_pb2 import SEVERITY_NOTE
from lakemill_catalog.database import Connection, Row


def require_project(project: Row, folder: str, advice: str) -> None:
    """Refuses any folder but the project's. A client can tell from the diagnostic which folder that is."""
    if project["folder"] not in ("", folder):
        note = Diagnostic(
            severity=SEVERITY_NOTE, code="other_folder", path=project["folder"], message="the project's own folder"
        )
        raise LakemillError(
            Reason.ALREADY_EXISTS,
            f"the project {project['slug']!r} belongs to the folder {project['folder']}. "
            f"Give this one another name with --name, or, {advice}",
            [note],
        )


def require_environment(project: Row, slot: Row, folder: str) -> None:
    if slot["folder"] not in ("", folder):
        slug, name = project["slug"], slot["environment"]
        raise LakemillError(
            Reason.ALREADY_EXISTS,
            f"the environment {name!r} of {slug} was built from the folder {slot['folder']}. "
            f"Choose another --env or --name, or drop it: `lakemill env drop {slug} {name}`",
        )


async def claim_environment(connection: Connection, project: Row, slot: Row, folder: str, fresh: bool) -> None:
    """Records the folder that builds the environment. The caller holds the slot's lock."""
    # `ci` names its environment after the commit, which it may well try again from another checkout.
    if not (fresh and slot["environment"].startswith("ci_")):
        require_environment(project, slot, folder)
    await connection.execute("update slots set folder = $2 where id = $1", slot["id"], folder)


async def move_environments(connection: Connection, project: Row, folder: str) -> None:
    """Lets the environments of the project's former folder follow it to a new one."""
    if project["folder"] not in ("", folder):
        query = "update slots set folder = $3 where (project_id, folder) = ($1, $2)"
        await connection.execute(query, project["id"], project["folder"], folder)
