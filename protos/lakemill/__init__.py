"""Lakemill's wire vocabulary: the messages in `v1`, and the few helpers that every client needs."""
