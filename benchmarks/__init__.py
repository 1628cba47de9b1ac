"""Lakemill against dbt and SQLMesh, and against its own targets. The method is in docs/benchmarks.md."""

from pathlib import Path

# Peers' environments, generated data and the last results. It is safe to delete.
WORK = Path(__file__).parent / ".work"
