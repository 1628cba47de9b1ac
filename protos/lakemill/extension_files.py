"""This module finds the files of the DuckDB extensions that are installed as Python packages."""

from importlib import resources


def extension_file(name: str) -> str:
    """DuckDB's signed extension, from the package that carries it, so that nothing is downloaded."""
    [release] = (resources.files(f"duckdb_extension_{name}") / "extensions").iterdir()
    return str(release / f"{name}.duckdb_extension")
