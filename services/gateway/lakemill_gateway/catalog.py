"""The catalog, called as the user who made one HTTP request."""

import hmac
import re
from dataclasses import replace
from typing import Any

import grpc
from google.protobuf import message_factory

from lakemill.errors import LakemillError, Reason
from lakemill.v1.projects_pb2 import MODEL_VIEW_NONE, GetProjectRequest
from lakemill_gateway.config import GatewaySettings
from lakemill_gateway.routes import METHODS

# Printable ASCII: gRPC's metadata holds nothing else.
_BEARER = re.compile(r"bearer +([!-~]+)", re.IGNORECASE | re.ASCII)


class Catalog:
    """Calls the catalog with the token of one HTTP request."""

    def __init__(self, settings: GatewaySettings, channel: grpc.aio.Channel, authorization: str) -> None:
        self._channel = channel
        self._endpoint = replace(settings.catalog, token=_token(settings, authorization))
        self._calls: list[grpc.aio.Call] = []

    def call(self, rpc: str, request: Any) -> Any:
        """Await it, or read it if the RPC streams."""
        method = METHODS[rpc]
        stub = (self._channel.unary_stream if method.server_streaming else self._channel.unary_unary)(
            f"/{method.containing_service.full_name}/{rpc}",
            type(request).SerializeToString,
            message_factory.GetMessageClass(method.output_type).FromString,
        )
        self._calls.append(stub(request, metadata=self._endpoint.metadata()))
        return self._calls[-1]

    async def name_of(self, project: str) -> str:
        """The name of the project with this slug or id. Any other text is the name of a new one."""
        try:
            found = await self.call("GetProject", GetProjectRequest(project=project, view=MODEL_VIEW_NONE))
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                return project
            raise
        return str(found.project.name)

    def close(self) -> None:
        """Ends the streams that the user has left."""
        for call in self._calls:
            call.cancel()


def _token(settings: GatewaySettings, authorization: str) -> str:
    # Never forwarded bare: a catalog on a socket takes a caller with no token for an admin.
    if not (bearer := _BEARER.fullmatch(authorization)):
        raise LakemillError(Reason.UNAUTHENTICATED, "send a token, as the header `Authorization: Bearer TOKEN`")
    if not settings.ui_token:
        return bearer[1]
    if not hmac.compare_digest(bearer[1].encode(), settings.ui_token.encode()):
        raise LakemillError(Reason.UNAUTHENTICATED, "the token is not valid: use the one that `lakemill ui` printed")
    return settings.user_token
