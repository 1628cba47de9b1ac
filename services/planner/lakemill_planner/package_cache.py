"""Keeps the files of the packages that were used last, so that a request need only name them."""

from collections import OrderedDict

from lakemill import packages
from lakemill.v1.manifest_pb2 import PackageSource, ProjectSource

# A package of 500 macros takes about half a megabyte.
_KEPT_BYTES = 64 * 2**20


class PackageCache:
    """Holds packages by their digests, which the catalog has checked."""

    def __init__(self) -> None:
        self._files: OrderedDict[str, bytes] = OrderedDict()

    def complete(self, source: ProjectSource) -> None:
        """Fills in the files that a request left out, or asks for those that are not here."""
        for package in source.packages:
            if package.files:
                self._files[package.digest] = PackageSource(files=package.files).SerializeToString()
            elif package.digest in self._files:
                package.MergeFromString(self._files[package.digest])
            else:
                continue
            self._files.move_to_end(package.digest)
        while sum(map(len, self._files.values())) > _KEPT_BYTES:
            self._files.popitem(last=False)
        packages.ask_for([each for each in source.packages if not each.files])
