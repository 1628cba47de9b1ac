"""The CLI has an error class of its own, because `lakemill.errors` would import gRPC."""


class RefusalError(Exception):
    """The CLI raises this for bad usage, a bad folder or no stack. It names the cause and the next step."""
