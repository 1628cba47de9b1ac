"""Claims runs and builds them in DuckDB sessions, each a child process."""
