"""How a command of a session fails."""

from lakemill.errors import LakemillError, Reason
from lakemill.v1.session_pb2 import (
    FAULT_KIND_CRASHED,
    FAULT_KIND_KILLED,
    FAULT_KIND_MEMORY,
    FAULT_KIND_SPILL,
    FAULT_KIND_TRANSIENT,
    FAULT_KIND_USER,
    Fault,
    FaultKind,
)

_CAUSES = {
    FAULT_KIND_MEMORY: "it ran out of memory",
    FAULT_KIND_SPILL: "it ran out of spill space",
    FAULT_KIND_KILLED: "its session was killed",
    FAULT_KIND_CRASHED: "its session crashed",
    FAULT_KIND_TRANSIENT: "Postgres or the storage failed",
}


class FaultError(Exception):
    """A fault of a session, or a refusal, on its way to whoever can handle its kind."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault

    @classmethod
    def of(cls, kind: FaultKind.ValueType, message: str) -> "FaultError":
        return cls(Fault(kind=kind, message=message))

    @property
    def kind(self) -> FaultKind.ValueType:
        return self.fault.kind

    def for_client(self, reason: Reason) -> LakemillError:
        """Returns the error for a client. A mistake of the user's gets `reason`, unless it has one of its own."""
        if self.kind == FAULT_KIND_USER:
            return LakemillError(Reason(self.fault.reason or reason), self.fault.message)
        exhausted = self.kind in (FAULT_KIND_MEMORY, FAULT_KIND_SPILL)
        return LakemillError(Reason.LIMIT_EXCEEDED if exhausted else Reason.UNAVAILABLE, self.fault.message)


def cause_of(fault: Fault) -> str:
    """Says why a step failed, for those who may not see its rows."""
    return _CAUSES.get(fault.kind) or fault.cause


def refusal(message: str, cause: str = "") -> FaultError:
    return FaultError(Fault(kind=FAULT_KIND_USER, message=message, cause=cause))
