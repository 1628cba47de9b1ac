"""Renders templates into SQL text."""
