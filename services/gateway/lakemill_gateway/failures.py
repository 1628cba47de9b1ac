"""Errors as HTTP answers."""

from http import HTTPStatus
from typing import Any

import grpc
from starlette.responses import JSONResponse

from lakemill.errors import LakemillError, Reason
from lakemill.jsonform import to_json

_STATUS_BY_CODE = {
    grpc.StatusCode.INVALID_ARGUMENT: HTTPStatus.BAD_REQUEST,
    grpc.StatusCode.UNAUTHENTICATED: HTTPStatus.UNAUTHORIZED,
    grpc.StatusCode.PERMISSION_DENIED: HTTPStatus.FORBIDDEN,
    grpc.StatusCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    grpc.StatusCode.ALREADY_EXISTS: HTTPStatus.CONFLICT,
    grpc.StatusCode.FAILED_PRECONDITION: HTTPStatus.CONFLICT,
    grpc.StatusCode.ABORTED: HTTPStatus.CONFLICT,
    grpc.StatusCode.RESOURCE_EXHAUSTED: HTTPStatus.TOO_MANY_REQUESTS,
    grpc.StatusCode.INTERNAL: HTTPStatus.INTERNAL_SERVER_ERROR,
    grpc.StatusCode.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED: HTTPStatus.GATEWAY_TIMEOUT,
}


class TooLargeError(LakemillError):
    """The body of a request is past the limit."""

    def __init__(self, limit: int) -> None:
        message = f"the request is larger than {limit:,} bytes: send less, or raise LAKEMILL_MAX_REQUEST_SIZE"
        super().__init__(Reason.LIMIT_EXCEEDED, message)


def body(error: LakemillError) -> dict[str, Any]:
    diagnostics = [to_json(each) for each in error.diagnostics]
    return {"error": {"reason": error.reason, "message": error.message, "diagnostics": diagnostics}}


def response(error: LakemillError, status: int | None = None) -> JSONResponse:
    status = status or (413 if isinstance(error, TooLargeError) else _STATUS_BY_CODE[error.reason.code])
    challenge = {"www-authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
    return JSONResponse(body(error), status, challenge)
