"""Repeats, and the turns that tools take at the same work."""

import hashlib
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import combinations, islice
from pathlib import Path

from benchmarks import WORK, measure
from benchmarks.measure import BenchmarkError, Sample
from benchmarks.project import Project
from benchmarks.report import Comparison, Target, describe
from benchmarks.tools.interlaced import Interlaced
from benchmarks.tools.lakemill import Floor, Lakemill
from benchmarks.tools.peers import Dbt, SqlMesh
from benchmarks.tools.sqlbuild import SqlBuild
from benchmarks.tools.tool import Tool

CONTENDERS: tuple[type[Tool], ...] = (Lakemill, Dbt, SqlMesh, SqlBuild, Interlaced)
TOOLS: tuple[type[Tool], ...] = (*CONTENDERS, Floor)

# Takes a fresh tool through some commands, giving a sample of each. The first is all that the floor does.
Script = Callable[[Tool], Iterator[Sample]]


@dataclass
class Record:
    """What one tool did with one script."""

    passes: list[list[Sample]] = field(default_factory=list)
    # After the first command, and after the last.
    checksums: list[dict[str, str]] = field(default_factory=list)
    spent_seconds: float = 0


@dataclass(frozen=True)
class Bench:
    repeats: int
    patience_seconds: float
    scale: float
    tools: Sequence[str]

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self.scale))

    def rounds(self) -> Iterator[int]:
        """Counts the repeats, until they or the patience run out."""
        deadline = time.monotonic() + self.patience_seconds
        for number in range(self.repeats):
            yield number
            if time.monotonic() > deadline:
                return

    def median(self, work: Callable[[], Sample]) -> Sample:
        return measure.median([work() for _ in self.rounds()])

    def compare(
        self,
        project: Project,
        script: Script,
        targets: Mapping[str, Target],
        tools: Sequence[type[Tool]] = TOOLS,
        *,
        builds: bool = True,
    ) -> Iterator[Comparison]:
        """`targets` has a label for each sample of the script. Tools that are left out are recalled, if on file."""
        records = {tool.name: Record() for tool in tools if tool.name in self.tools}
        for _ in range(self.repeats):
            for tool in tools:
                if (record := records.get(tool.name)) and record.spent_seconds <= self.patience_seconds:
                    _take_turn(tool, project, script, list(targets), record, check=builds and not record.passes)
                    _store(record, _file(project, targets, tool.name))
        recalled = {
            tool.name: _recall(file)
            for tool in tools
            if tool.name not in records and (file := _file(project, targets, tool.name)).exists()
        }
        records |= recalled
        _check_agreement(records)
        for step, (label, target) in enumerate(targets.items()):
            samples = {
                name: [each[step] for each in record.passes]
                for name, record in records.items()
                if step < len(record.passes[0])
            }
            yield Comparison(label, samples, target, list(recalled))


def _take_turn(
    kind: type[Tool], project: Project, script: Script, labels: Sequence[str], record: Record, *, check: bool
) -> None:
    samples: list[Sample] = []
    steps = 1 if kind is Floor else len(labels)
    with kind.fresh(project) as tool:
        for label, sample in zip(labels, islice(script(tool), steps), strict=False):
            print(f"  {kind.name}: {label}: {describe(sample)}", file=sys.stderr)
            samples.append(sample)
            if check and len(samples) in (1, steps):
                record.checksums.append(tool.checksums())
    record.passes.append(samples)
    record.spent_seconds += measure.total(samples).seconds


def _check_agreement(records: Mapping[str, Record]) -> None:
    for (name, one), (other_name, other) in combinations(records.items(), 2):
        for ours, theirs in zip(one.checksums, other.checksums, strict=False):
            if differing := [model for model in ours if ours[model] != theirs[model]]:
                raise BenchmarkError(f"{name} and {other_name} disagree on the rows of {', '.join(differing[:5])}")


def _file(project: Project, targets: Mapping[str, Target], tool: str) -> Path:
    work = hashlib.sha256(repr((project.models, list(targets))).encode()).hexdigest()[:16]
    return WORK / "records" / f"{work}-{tool}.json"


def _store(record: Record, file: Path) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(asdict(record)))


def _recall(file: Path) -> Record:
    stored = json.loads(file.read_text())
    return Record([[Sample(**sample) for sample in each] for each in stored["passes"]], stored["checksums"])
