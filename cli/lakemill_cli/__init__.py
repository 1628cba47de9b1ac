"""This is the `lakemill` command, which reads files, calls the catalog and prints."""
