"""This package turns responses into rows and lines of plain text. Nothing here calls a server or prints."""
