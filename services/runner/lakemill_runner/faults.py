"""How a command of a session fails."""

from lakemill.errors import LakemillError, Reason
from lakemill.v1.session_pb2 import FAULT_KIND_MEMORY, FAULT_KIND_SPILL, FAULT_KIND_USER, Fault, FaultKind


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


def refusal(message: str) -> FaultError:
    return FaultError.of(FAULT_KIND_USER, message)
