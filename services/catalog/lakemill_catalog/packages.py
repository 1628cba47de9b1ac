"""This module stores the files of dbt packages by their digests. Requests and versions hold only the digests."""

from collections.abc import Iterable

from lakemill import packages
from lakemill.errors import LakemillError, Reason
from lakemill.v1.manifest_pb2 import PackageSource, ProjectSource, SourceFile
from lakemill_catalog.database import Connection

# A package that no version holds may still serve a plan, or the retry of a run that was built from a folder.
_KEPT_UNUSED = "90 days"


async def take_files(connection: Connection, source: ProjectSource) -> None:
    """Moves the packages' files from a request into the store, and asks for those that are in neither."""
    if not source.packages:
        return
    for package in source.packages:
        if package.files:
            await _store(connection, package)
    rows = await connection.fetch(
        """
        with used as (
            update packages set use_time = now() where digest = any($1) and use_time < now() - interval '1 day'
        )
        select digest from packages where digest = any($1)
        """,
        [each.digest for each in source.packages],
    )
    stored = {row["digest"] for row in rows}
    packages.ask_for([each for each in source.packages if each.digest not in stored])


async def add_files(connection: Connection, wanted: Iterable[PackageSource]) -> None:
    for package in wanted:
        content = await connection.fetchval("select content from packages where digest = $1", package.digest)
        if content is None:
            raise LakemillError(Reason.NOT_FOUND, f"{package.folder} is no longer stored: build the folder again")
        package.MergeFromString(content)


async def file_at(connection: Connection, source: ProjectSource, path: str) -> list[SourceFile]:
    """Returns the file of that path if it is a package's, and else nothing."""
    await add_files(connection, owners := [each for each in source.packages if path.startswith(each.folder)])
    found = (file for each in owners for file in each.files if each.folder + file.path == path)
    return [SourceFile(path=path, content=file.content) for file in found]


async def _store(connection: Connection, package: PackageSource) -> None:
    # The digest is taken here, so that no client can put other files under one that another project relies on.
    package.digest = packages.digest_of(package.files)
    await connection.execute(
        "insert into packages values ($1, $2) on conflict (digest) do update set use_time = now()",
        *(package.digest, PackageSource(files=package.files).SerializeToString()),
    )
    package.ClearField("files")
    await connection.execute(
        f"delete from packages where use_time < now() - interval '{_KEPT_UNUSED}' "
        "and digest not in (select unnest(versions.packages) from versions)"
    )
