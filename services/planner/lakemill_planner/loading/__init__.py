"""Reads the files that all of a project's models share, rendering their values, into a `Project`."""
