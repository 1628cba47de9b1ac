"""A package's files cross the wire once. After that its digest stands for them, until a receiver asks again."""

import hashlib
from collections.abc import Iterable

from lakemill.errors import LakemillError, Reason
from lakemill.v1.manifest_pb2 import Diagnostic, PackageSource, SourceFile
from lakemill.v1.step_pb2 import SEVERITY_ERROR

_WANTED = "wanted_package"


def digest_of(files: Iterable[SourceFile]) -> str:
    hasher = hashlib.sha256()
    for file in files:
        for part in (file.path.encode(), file.content):
            hasher.update(b"%d:" % len(part))
            hasher.update(part)
    return hasher.hexdigest()


def ask_for(packages: list[PackageSource]) -> None:
    """Raises the error that makes the caller send these packages' files, if there are any."""
    if packages:
        raise LakemillError(
            Reason.INVALID_PROJECT,
            f"the files of these packages were not sent: {', '.join(each.folder for each in packages)}",
            [Diagnostic(severity=SEVERITY_ERROR, code=_WANTED, path=each.folder) for each in packages],
        )


def asked_for(error: LakemillError, packages: Iterable[PackageSource]) -> list[PackageSource]:
    """Returns the packages that an error asks for, and that went without their files."""
    folders = {each.path for each in error.diagnostics if each.code == _WANTED}
    return [each for each in packages if each.folder in folders and not each.files]
