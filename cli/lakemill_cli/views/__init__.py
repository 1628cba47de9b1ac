"""Responses as rows and lines of plain text. Nothing here calls a server or prints."""
