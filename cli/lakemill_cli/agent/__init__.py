"""This package is the Model Context Protocol server behind `lakemill mcp`."""
