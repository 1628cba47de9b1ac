"""Typed errors, and how they cross the wire."""

import enum
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from lakemill.v1.manifest_pb2 import Diagnostic, Diagnostics

# The CLI raises these errors before it needs gRPC, which is slow to import.
if TYPE_CHECKING:
    import grpc

DOMAIN = "lakemill"
# Trailers hold 8 KB by default, and gRPC drops the whole error when they overflow.
_MAX_MESSAGE_BYTES = 1500
MAX_TRAILER_BYTES = 4 * 2**20


class Reason(enum.StrEnum):
    """Stable names for what went wrong. Programs branch on these, never on messages."""

    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    INVALID_PROJECT = "INVALID_PROJECT"
    BAD_SELECTOR = "BAD_SELECTOR"
    BAD_QUERY = "BAD_QUERY"
    BAD_FILE = "BAD_FILE"
    NOT_FOUND = "NOT_FOUND"
    ALREADY_EXISTS = "ALREADY_EXISTS"
    BREAKING_CHANGE = "BREAKING_CHANGE"
    NOTHING_TO_DO = "NOTHING_TO_DO"
    BUSY = "BUSY"
    LEASE_LOST = "LEASE_LOST"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    UNAUTHENTICATED = "UNAUTHENTICATED"
    PERMISSION_DENIED = "PERMISSION_DENIED"
    UNAVAILABLE = "UNAVAILABLE"
    DEADLINE_EXCEEDED = "DEADLINE_EXCEEDED"
    INTERNAL = "INTERNAL"

    @property
    def code(self) -> "grpc.StatusCode":
        import grpc

        match self:
            case Reason.INVALID_PROJECT | Reason.BAD_SELECTOR | Reason.BAD_QUERY | Reason.BAD_FILE:
                return grpc.StatusCode.INVALID_ARGUMENT
            case Reason.BREAKING_CHANGE | Reason.NOTHING_TO_DO | Reason.BUSY:
                return grpc.StatusCode.FAILED_PRECONDITION
            case Reason.LEASE_LOST:
                return grpc.StatusCode.ABORTED
            case Reason.LIMIT_EXCEEDED:
                return grpc.StatusCode.RESOURCE_EXHAUSTED
            case _:
                return grpc.StatusCode[self.name]


class LakemillError(Exception):
    """A failure for the caller to read: the message names the cause and the next step."""

    def __init__(self, reason: Reason, message: str, diagnostics: Iterable[Diagnostic] = ()) -> None:
        self.reason = reason
        self.message = message
        self.diagnostics = list(diagnostics)
        super().__init__(reason, message, self.diagnostics)

    def __str__(self) -> str:
        return self.message

    def to_status(self) -> "grpc.Status":
        # Imported late: the CLI pays for these only when something fails.
        from google.rpc import error_details_pb2, status_pb2
        from grpc_status import rpc_status

        message = self.message.encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
        status = status_pb2.Status(code=self.reason.code.value[0], message=message)
        status.details.add().Pack(error_details_pb2.ErrorInfo(reason=self.reason, domain=DOMAIN))
        if self.diagnostics:
            details = Diagnostics(diagnostics=self.diagnostics)
            while details.ByteSize() > MAX_TRAILER_BYTES // 2:
                del details.diagnostics[len(details.diagnostics) // 2 :]
            status.details.add().Pack(details)
        return rpc_status.to_status(status)

    @classmethod
    def from_rpc(cls, error: "grpc.RpcError") -> "LakemillError":
        """The error that the server raised, or the nearest one to a failure of the transport."""
        from google.rpc import error_details_pb2, status_pb2

        call = cast("grpc.Call", error)
        trailers = dict(cast(Iterable[tuple[str, bytes]], tuple(call.trailing_metadata() or ())))
        info, details = error_details_pb2.ErrorInfo(), Diagnostics()
        for detail in status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
            detail.Unpack(info)
            detail.Unpack(details)
        # An error that gRPC raises by itself names no reason.
        by_code = (each for each in Reason if each.code == call.code())
        reason = Reason.__members__.get(info.reason) or next(by_code, Reason.INTERNAL)
        return cls(reason, call.details() or call.code().name, details.diagnostics)
