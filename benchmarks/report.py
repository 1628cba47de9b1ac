"""Results as rows of Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks import measure
from benchmarks.measure import Sample

PEERS = ("dbt", "sqlmesh")


@dataclass(frozen=True)
class Target:
    # At least this many times as fast as the faster peer.
    speedup: float | None = None
    # At most this many times the floor.
    over_floor: float | None = None


@dataclass(frozen=True)
class Comparison:
    """One command, as each tool ran it."""

    HEADER = ("Workload", "Lakemill", "dbt", "SQLMesh", "Floor", "Ratio", "Target", "Met")

    label: str
    samples: Mapping[str, Sequence[Sample]]
    target: Target
    # Tools whose samples come from an earlier invocation.
    recalled: Sequence[str] = field(default_factory=tuple)

    def cells(self) -> list[str]:
        times = {tool: measure.median(samples).seconds for tool, samples in self.samples.items()}
        ours, floor = times.get("lakemill"), times.get("floor")
        peer = min((times[tool] for tool in PEERS if tool in times), default=None)
        speedup = peer / ours if ours and peer else None
        over_floor = ours / floor if ours and floor else None
        wanted = self.target
        verdicts = []
        if wanted.speedup:
            verdicts.append(speedup >= wanted.speedup if speedup else None)
        if wanted.over_floor:
            verdicts.append(over_floor <= wanted.over_floor if over_floor else None)
        return [
            self.label,
            *map(self._cell, ("lakemill", *PEERS, "floor")),
            _ratios(speedup and round(speedup, 2), over_floor and round(over_floor, 2)),
            _ratios(wanted.speedup, wanted.over_floor),
            ", ".join(map(_verdict, verdicts)),
        ]

    def _cell(self, tool: str) -> str:
        samples = self.samples.get(tool)
        return f"{describe(measure.median(samples))} ({len(samples)}){'†' * (tool in self.recalled)}" if samples else ""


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
    return "\n\n".join(
        "\n".join(map(line, [kind.HEADER, ["---"] * len(kind.HEADER), *cells]))
        for kind in (Comparison, Figure)
        if (cells := [row.cells() for row in rows if isinstance(row, kind)])
    )


def _ratios(speedup: float | None, over_floor: float | None) -> str:
    return ", ".join(f"{ratio:g}x{of}" for ratio, of in ((speedup, ""), (over_floor, " the floor")) if ratio)


def _verdict(met: bool | None) -> str:
    return {True: "yes", False: "**no**", None: "?"}[met]
