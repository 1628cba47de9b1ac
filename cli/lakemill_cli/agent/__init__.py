"""The Model Context Protocol server behind `lakemill mcp`."""
