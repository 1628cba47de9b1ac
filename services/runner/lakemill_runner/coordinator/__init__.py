"""The runner's own process. It claims runs, decides what to do and tells sessions to do it, and never opens DuckDB."""
