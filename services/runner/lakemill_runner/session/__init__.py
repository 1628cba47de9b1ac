"""The session process, which is the only code of the runner that touches DuckDB."""
