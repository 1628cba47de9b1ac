"""The `lakemill` command: it reads files, calls the catalog and prints."""
