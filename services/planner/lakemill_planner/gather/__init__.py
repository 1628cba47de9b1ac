"""Turns a project's files into nodes: it declares each model, renders it, and parses its SQL."""
