"""This module describes how tables differ."""

from collections.abc import Iterable, Iterator

from lakemill_cli.comparing import Comparison
from lakemill_cli.listing import Listing
from lakemill_cli.text import indented
from lakemill_cli.views.samples import parse_sample, sample_cell, samples


def counts(comparisons: Iterable[Comparison]) -> Listing:
    header = ("before", "after", "verdict", "rows_before", "rows_after", "added", "removed", "changed", "columns")
    rows = (
        (
            each.before,
            each.after,
            each.verdict,
            *(
                (diff.rows_before, diff.rows_after, diff.rows_added, diff.rows_removed, diff.rows_changed)
                if (diff := each.diff)
                else [None] * 5
            ),
            column_changes(each),
        )
        for each in comparisons
    )
    return Listing(header, rows, "No table differs from production.")


def report(comparisons: Iterable[Comparison]) -> Iterator[str]:
    for each in comparisons:
        if not (diff := each.diff):
            yield f"{each.verdict}: {each.after}: {each.problem}"
            continue
        yield f"{each.verdict}: {each.before} -> {each.after}"
        if columns := column_changes(each):
            yield f"  columns: {columns}"
        yield f"  rows: {row_changes(each)}"
        for title, listing in (
            ("added", samples(diff.added_samples)),
            ("removed", samples(diff.removed_samples)),
            ("changed", _changed_values(diff.changed_samples)),
        ):
            if lines := list(listing.lines()):
                yield from (f"  {title}:", *(indented(line, 2) for line in lines))


def row_changes(comparison: Comparison) -> str:
    if not (diff := comparison.diff):
        return comparison.problem
    if diff.identical:
        return f"{diff.rows_after:,}"
    changed = f", {diff.rows_changed:,} changed, by {', '.join(comparison.key)}" if comparison.key else ""
    kinds = f"{diff.rows_added:,} added, {diff.rows_removed:,} removed{changed}"
    return f"{diff.rows_before:,} -> {diff.rows_after:,} ({kinds})"


def column_changes(comparison: Comparison) -> str:
    if not (diff := comparison.diff):
        return ""
    return ", ".join(
        [
            *(f"added {each.name} {each.type}" for each in diff.columns_added),
            *(f"removed {each.name}" for each in diff.columns_removed),
            *(f"{each.name} {each.before} -> {each.after}" for each in diff.columns_retyped),
        ]
    )


def _changed_values(rows: Iterable[str]) -> Listing:
    """Only the values that differ: in a wide table they would be lost among the rest."""
    values = [
        (
            ", ".join(f"{name}={sample_cell(value)}" for name, value in row["key"].items()),
            column,
            sample_cell(before),
            sample_cell(row["after"].get(column)),
        )
        for row in map(parse_sample, rows)
        for column, before in row["before"].items()
        if before != row["after"].get(column)
    ]
    return Listing(("key", "column", "before", "after"), values)
