"""The CLI's own errors. They are apart from `lakemill.errors`, which would import gRPC."""


class RefusalError(Exception):
    """Bad usage, a bad folder or no stack. The message names the cause and the next step."""
