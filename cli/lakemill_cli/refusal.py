"""This is the error for what a client refuses by itself, before or without a call to the catalog."""

from lakemill.errors import LakemillError, Reason


class RefusalError(LakemillError):
    """A client raises this for bad usage, a bad folder or no stack. It names the cause and the next step."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.INVALID_ARGUMENT, message)
        # Pickling calls the class with these again.
        self.args = (message,)
