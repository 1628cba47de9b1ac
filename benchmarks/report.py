"""Results as rows of Markdown tables."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks import measure
from benchmarks.measure import Sample

# Each tool's name, and the heading of its column.
_TITLES = {
    "lakemill": "Lakemill",
    "dbt": "dbt",
    "sqlmesh": "SQLMesh",
    "sqlbuild": "SQLBuild",
    "interlaced": "Interlace",
    "floor": "Floor",
}
# The floor runs inside the benchmark's own process, so its memory is not measured.
_WITH_MEMORY = [tool for tool in _TITLES if tool != "floor"]
_ESTABLISHED_PEERS = {"dbt", "sqlmesh"}
_ALL_PEERS = {*_ESTABLISHED_PEERS, "sqlbuild", "interlaced"}


@dataclass(frozen=True)
class Target:
    """How fast Lakemill should be at one command."""

    # At least this many times as fast as the faster of dbt and SQLMesh.
    speedup: float | None = None
    # At least this many times as fast as the fastest of all four peers.
    against_fastest: float | None = None
    # At most this many times the floor.
    over_floor: float | None = None


@dataclass(frozen=True)
class Comparison:
    """One command, as each tool ran it."""

    HEADER = ("Workload", *_TITLES.values(), "Against the fastest", "Against dbt and SQLMesh", "Over the floor")
    MEMORY_HEADER = ("Peak memory (samples)", *(_TITLES[tool] for tool in _WITH_MEMORY))

    label: str
    samples: Mapping[str, Sequence[Sample]]
    target: Target
    # Tools whose samples come from an earlier invocation.
    recalled: Sequence[str] = field(default_factory=tuple)

    def cells(self) -> list[str]:
        times = {tool: measure.median(samples).seconds for tool, samples in self.samples.items()}
        ours, wanted = times.get("lakemill"), self.target
        # The peer that is missing might be the fastest.
        fastest = min(times[tool] for tool in _ALL_PEERS) if times.keys() >= _ALL_PEERS else None
        established = min((times[tool] for tool in _ESTABLISHED_PEERS & times.keys()), default=None)
        return [
            self.label,
            *(duration(times[tool]) + "†" * (tool in self.recalled) if tool in times else "" for tool in _TITLES),
            _ratio(fastest, ours, wanted.against_fastest, operator.ge),
            _ratio(established, ours, wanted.speedup, operator.ge),
            _ratio(ours, times.get("floor"), wanted.over_floor, operator.le),
        ]

    def memory_cells(self) -> list[str]:
        return [self.label, *(_memory(self.samples[tool]) if tool in self.samples else "" for tool in _WITH_MEMORY)]


@dataclass(frozen=True)
class Figure:
    """A measure of Lakemill alone."""

    HEADER = ("Workload", "Measured", "Target", "Met")

    label: str
    measured: str
    target: str = ""
    met: bool | None = None

    def cells(self) -> list[str]:
        return [self.label, self.measured, self.target, _verdict(self.met) if self.target else ""]


Row = Comparison | Figure


def at_most(label: str, sample: Sample, baseline: Sample, times: float) -> Figure:
    ratio = sample.seconds / baseline.seconds
    measured = f"{describe(sample)} against {describe(baseline)}: {ratio:.2f}x"
    return Figure(label, measured, f"at most {times:g}x", ratio <= times)


def describe(sample: Sample) -> str:
    return duration(sample.seconds) + (f", {size(sample.peak_bytes)}" if sample.peak_bytes else "")


def duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{seconds * 1000:.1f} ms"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"


def size(count: float) -> str:
    return f"{count / 1e6:,.0f} MB" if count >= 1e6 else f"{count / 1e3:,.1f} kB"


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def tables(rows: Sequence[Row]) -> str:
    comparisons = [row for row in rows if isinstance(row, Comparison)]
    bodies = {
        Comparison.HEADER: [row.cells() for row in comparisons],
        Comparison.MEMORY_HEADER: [row.memory_cells() for row in comparisons],
        Figure.HEADER: [row.cells() for row in rows if isinstance(row, Figure)],
    }
    return "\n\n".join(
        "\n".join(map(line, [header, ["---"] * len(header), *body])) for header, body in bodies.items() if body
    )


def _ratio(time: float | None, other: float | None, target: float | None, meets: Callable[[float, float], bool]) -> str:
    """One time over another, with the target and whether it is met: `2.50x (2x: yes)`."""
    if not (time and other):
        return f"({target:g}x: {_verdict(None)})" if target else ""
    ratio = time / other
    return f"{ratio:.2f}x" + (f" ({target:g}x: {_verdict(meets(ratio, target))})" if target else "")


def _memory(samples: Sequence[Sample]) -> str:
    peak = measure.median(samples).peak_bytes
    return f"{size(peak) if peak else ''} ({len(samples)})".lstrip()


def _verdict(met: bool | None) -> str:
    return {True: "yes", False: "**no**", None: "?"}[met]
