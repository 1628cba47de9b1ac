"""Turns SQL text into vetted queries. DuckDB's own parser decides what the text means."""
