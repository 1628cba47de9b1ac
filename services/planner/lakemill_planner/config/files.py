"""Tells which of a folder's files are models, seeds, macros, tests, properties or docs."""

import enum
import io
import posixpath
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lakemill.v1.manifest_pb2 import ProjectSource
from lakemill_planner import limits
from lakemill_planner.problems import Place, ProjectError

# The bytes of each of a project's files, by path.
Contents = Mapping[str, bytes]


class FileKind(enum.Enum):
    """Says what a file holds, as far as its folder and suffix tell."""

    MODEL = enum.auto()
    PYTHON = enum.auto()
    SEED = enum.auto()
    MACROS = enum.auto()
    TEST = enum.auto()
    FIXTURE = enum.auto()
    SNAPSHOT = enum.auto()
    PROPERTIES = enum.auto()
    DOCS = enum.auto()


class File(NamedTuple):
    """Holds one file that counts for the project."""

    kind: FileKind
    path: str
    content: bytes
    # The folders below the models' or seeds' own, which folder defaults go by.
    folders: tuple[str, ...]
    # Set where the content is only the part of the file that defines this model.
    name: str = ""

    @property
    def stem(self) -> str:
        return self.name or stem_of(self.path)


def stem_of(path: str) -> str:
    # macOS may spell a file's accents otherwise than an editor spells them in `ref`.
    return unicodedata.normalize("NFC", posixpath.splitext(posixpath.basename(path))[0])


_BY_SUFFIX = {"yml": FileKind.PROPERTIES, "yaml": FileKind.PROPERTIES, "md": FileKind.DOCS}
# The roles of the folders right under that of the tests.
_AMONG_TESTS = {"generic": "macros", "fixtures": "fixtures"}
_ROLES = {
    ("models", "sql"): FileKind.MODEL,
    ("models", "py"): FileKind.PYTHON,
    ("seeds", "csv"): FileKind.SEED,
    ("macros", "sql"): FileKind.MACROS,
    ("tests", "sql"): FileKind.TEST,
    ("fixtures", "sql"): FileKind.FIXTURE,
    ("fixtures", "csv"): FileKind.FIXTURE,
    ("snapshots", "sql"): FileKind.SNAPSHOT,
}


def contents_of(source: ProjectSource) -> dict[str, bytes]:
    contents = {file.path: file.content for file in source.files}
    contents |= {each.folder + file.path: file.content for each in source.packages for file in each.files}
    if len(contents) > limits.FILES or sum(map(len, contents.values())) > limits.PROJECT_BYTES:
        message = f"the project has over {limits.FILES:,} files or {limits.PROJECT_BYTES // 2**20} MiB"
        raise ProjectError("limit_exceeded", message, "split it, and bring large data in with `lakemill load`")
    return contents


def text_of(path: str, content: bytes) -> str:
    if len(content) > limits.TEXT_BYTES:
        message = f"the file is larger than {limits.TEXT_BYTES // 2**20} MiB"
        raise ProjectError("limit_exceeded", message, "split it, or move its data into a seed", Place(path, 1))
    try:
        text = io.StringIO(content.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError as error:
        position = error.start
    else:
        if (position := content.find(b"\0")) < 0:
            return text
    place = Place(path, content.count(b"\n", 0, position) + 1)
    raise ProjectError("bad_encoding", "the file is not UTF-8 text", "save it as UTF-8", place)


@dataclass(frozen=True)
class Layout:
    """Knows which folders hold what, and sorts files by that."""

    # The folders of each role: "models", "seeds", "macros", "tests", "snapshots", "analyses" and "docs".
    roots: Mapping[str, Iterable[str]]
    # Folders named `seeds`, `macros` or `tests` count at any depth, and property files stand anywhere.
    free: bool

    def sort(self, contents: Contents, top: str = "") -> list[File]:
        """Sorts the files whose paths start with `top`, which the roots are relative to."""
        roles: dict[str, tuple[str, tuple[str, ...]]] = {}
        files = []
        for path in sorted(path for path in contents if path.startswith(top)):
            folder, _, name = path.removeprefix(top).rpartition("/")
            if folder not in roles:
                roles[folder] = self._role(folder)
            (role, folders), suffix = roles[folder], name.rpartition(".")[2].lower()
            kind = _ROLES.get((role, suffix)) or (_BY_SUFFIX.get(suffix) if role else None)
            if kind and not name.startswith("."):
                files.append(File(kind, path, contents[path], folders))
        return files

    def folders_of(self, path: str) -> tuple[str, ...]:
        """Returns the folders between a file and the root that it stands under."""
        return self._role(posixpath.dirname(path))[1]

    def _role(self, folder: str) -> tuple[str, tuple[str, ...]]:
        parts = _parts(folder)
        if any(part.startswith(".") for part in parts):
            return "", ()
        role, below = "other" if self.free else "", parts
        # The deepest root wins.
        for depth, name in sorted(
            (len(_parts(root)), name)
            for name, roots in self.roots.items()
            for root in roots
            if parts[: len(_parts(root))] == _parts(root)
        ):
            role, below = name, parts[depth:]
        if self.free and role in ("models", "other"):
            for depth, part in enumerate(below):
                if part in ("seeds", "macros", "tests") or (part, role) == ("snapshots", "other"):
                    role, below = part, below[depth + 1 :]
                    break
        return (_AMONG_TESTS.get(below[0], role) if role == "tests" and below else role), below


def _parts(folder: str) -> tuple[str, ...]:
    return tuple(part for part in folder.split("/") if part not in ("", "."))
