"""Checks each query against the columns of what it reads, without running it."""
