"""The session process: the only code of the runner that touches DuckDB."""
