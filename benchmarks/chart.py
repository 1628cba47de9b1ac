"""`python -m benchmarks.chart` draws the README's chart from the results that docs/benchmarks.md publishes."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

_DOCS = Path(__file__).parents[1] / "docs"
# The start of each row's label in the results, and its title in the chart.
_ROWS = {
    "3 hourly runs of those marts": "3 hourly runs over 10 million orders, recent ones edited",
    "3 more, orders of any age": "The same, with orders of any age edited",
    "24 hourly runs of the TPC-H pipeline, scale factor 1 ": "24 hourly runs of a TPC-H pipeline",
}
_TOOLS = ("Lakemill", "dbt", "SQLMesh", "SQLBuild", "Interlace")
_WIDTH, _LEFT, _LONGEST_BAR, _LINE = 720, 90, 550, 22


def draw(results: str) -> str:
    lines = [line for start, title in _ROWS.items() for line in _lines(title, _seconds(results, start))]
    body = "".join(f'<g transform="translate(12 {_LINE * (n + 1)})">{line}</g>\n' for n, line in enumerate(lines))
    size = f'width="{_WIDTH}" height="{_LINE * len(lines)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">\n'
        f'<rect {size} fill="white"/>\n{body}</svg>\n'
    )


def _seconds(results: str, label: str) -> dict[str, float]:
    """Returns the time of each tool that ran the first row with such a label."""
    cells = next(line for line in results.splitlines() if line.startswith(f"| {label}")).split("|")[2:]
    return {tool: float(cell.split()[0]) for tool, cell in zip(_TOOLS, cells, strict=False) if cell.strip()}


def _lines(title: str, seconds: dict[str, float]) -> Iterator[str]:
    yield f'<text font-weight="bold">{escape(title)}</text>'
    for tool, time in seconds.items():
        length, colour = _LONGEST_BAR * time / max(seconds.values()), "#0969da" if tool == _TOOLS[0] else "#afb8c1"
        bar = f'<rect x="{_LEFT}" y="-12" width="{length:.0f}" height="16" fill="{colour}"/>'
        yield f'<text>{tool}</text>{bar}<text x="{_LEFT + length + 6:.0f}">{time:g} s</text>'
    yield ""


if __name__ == "__main__":
    (_DOCS / "images" / "hourly.svg").write_text(draw((_DOCS / "benchmarks.md").read_text()))
