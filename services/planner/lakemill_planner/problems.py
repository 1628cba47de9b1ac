"""Collects what is wrong with a project. Each stage reports and carries on, so a plan lists every fault at once."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lakemill.v1.manifest_pb2 import Diagnostic
from lakemill.v1.step_pb2 import Severity


class Place(NamedTuple):
    """Names a line of one of the project's files."""

    path: str = ""
    line: int = 0


NOWHERE = Place()


class ProjectError(Exception):
    """The user's files have a fault. If it has no place, whoever catches it gives it one."""

    def __init__(self, code: str, message: str, hint: str = "", place: Place = NOWHERE) -> None:
        super().__init__(message)
        self.code, self.message, self.hint, self.place = code, message, hint, place


class BadValueError(ValueError):
    """A field has a value that it cannot take. The message is the rest of a sentence that starts with its name."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


def unsupported(what: str, hint: str, place: Place = NOWHERE) -> ProjectError:
    return ProjectError("unsupported", f"{what} is not supported", hint, place)


@dataclass
class Report:
    """Collects the diagnostics of a piece of work, and what decides whether its result may be cached."""

    model: str = ""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    wanted_env: set[str] = field(default_factory=set)
    failed: bool = False
    # The same files may give another result next time, as when a template reads the clock.
    uncacheable: bool = False
    # A template may have read `target`, so another environment may get another result.
    reads_target: bool = False

    @property
    def reusable(self) -> bool:
        return not (self.failed or self.uncacheable)

    def error(self, code: str, message: str, place: Place, hint: str = "") -> None:
        self.failed = True
        self._say(Severity.SEVERITY_ERROR, code, message, place, hint)

    def warn(self, code: str, message: str, place: Place, hint: str = "") -> None:
        self._say(Severity.SEVERITY_WARN, code, message, place, hint)

    def note(self, code: str, message: str, place: Place, hint: str = "") -> None:
        self._say(Severity.SEVERITY_NOTE, code, message, place, hint)

    def add(self, error: ProjectError, place: Place) -> None:
        self.error(error.code, error.message, error.place if error.place.path else place, error.hint)

    @contextlib.contextmanager
    def catching(self, key: str, place: Place) -> Iterator[None]:
        """Reports a fault in reading the field `key`, and carries on after the block."""
        try:
            yield
        except ValueError as error:
            self.error("bad_value", f"`{key}` {error}", place, error.hint if isinstance(error, BadValueError) else "")
        except ProjectError as error:
            self.add(error, place)

    def include(self, *others: "Report") -> None:
        for other in others:
            self.diagnostics += other.diagnostics
            self.failed |= other.failed
            self.uncacheable |= other.uncacheable
            self.include_needs(other)

    def include_needs(self, other: "Report") -> None:
        """Takes over what another piece of work depends on, and none of its faults."""
        self.wanted_env |= other.wanted_env
        self.reads_target |= other.reads_target

    def in_order(self) -> list[Diagnostic]:
        """Returns each diagnostic once, errors first. A fault in a macro is found by every model that calls it."""
        distinct = {(each.severity, each.path, each.line, each.message): each for each in reversed(self.diagnostics)}
        return [distinct[key] for key in sorted(distinct)]

    def _say(self, severity: Severity.ValueType, code: str, message: str, place: Place, hint: str) -> None:
        said = Diagnostic(severity=severity, code=code, path=place.path, line=place.line)
        said.message, said.hint, said.model = map(_printable, (message, hint, self.model))
        self.diagnostics.append(said)


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    spellings = {each.lower(): each for each in known}
    return next((spellings[each] for each in difflib.get_close_matches(word.lower()[:200], spellings, 1, cutoff)), "")


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    return f"did you mean {match!r}?" if (match := closest(word, known)) else otherwise


def _printable(text: str) -> str:
    return text[:2000].encode(errors="replace").decode()
