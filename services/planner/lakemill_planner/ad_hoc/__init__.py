"""This package plans the queries that are asked outside any run: those of `query` and of `preview`."""
