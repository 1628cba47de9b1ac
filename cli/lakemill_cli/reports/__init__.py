"""This package writes a run as files that other tools read."""
