"""This module finds the files of the DuckDB extensions that are installed as Python packages.

A third party makes those packages. DuckDB checks the signature of the file, and nothing else in them is ever imported.
"""

import importlib.util
from pathlib import Path


def is_installed(name: str) -> bool:
    return importlib.util.find_spec(f"duckdb_extension_{name}") is not None


def extension_file(name: str) -> str:
    """DuckDB's signed extension, from the package that carries it, so that nothing is downloaded."""
    package = importlib.util.find_spec(f"duckdb_extension_{name}")
    if not (package and package.submodule_search_locations):
        raise ModuleNotFoundError(f"the package duckdb-extension-{name} is not installed")
    [folder] = package.submodule_search_locations
    [file] = Path(folder).glob(f"extensions/*/{name}.duckdb_extension")
    return str(file)
