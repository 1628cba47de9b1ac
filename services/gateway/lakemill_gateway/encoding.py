"""From an RPC's response, or its stream of them, to an HTTP answer."""

import asyncio
import functools
import json
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf.message import Message
from starlette.responses import Response, StreamingResponse

from lakemill.errors import LakemillError
from lakemill.jsonform import to_json
from lakemill.v1.lake_pb2 import ROW_FORMAT_CSV, ROW_FORMAT_JSON, ROW_FORMAT_TEXT, QueryRequest
from lakemill.v1.manifest_pb2 import Model
from lakemill.v1.projects_pb2 import GetProjectResponse
from lakemill_gateway import failures

EVENTS_TYPE = "text/event-stream"
ROW_TYPES = {ROW_FORMAT_JSON: "application/json", ROW_FORMAT_CSV: "text/csv", ROW_FORMAT_TEXT: "application/x-ndjson"}

# Rows are held back up to here, so that most queries that fail still get a status and a message.
_HELD_BYTES = 2**20
# Proxies close a connection that stays silent, as one does during a long step.
_KEEP_ALIVE_SECONDS = 15
# Models larger than this, which hold seeds or syntax trees, would fill the memory with their JSON.
_LARGEST_KEPT_MODEL = 2**13

Stream = grpc.aio.UnaryStreamCall[Any, Any]


async def single(message: Message) -> Response:
    return Response(await _json(message), media_type="application/json")


async def events(call: Stream) -> Response:
    # The first message is awaited here, so that a refusal is a status and not an event.
    first = await call.read()

    async def chunks() -> AsyncIterator[str]:
        message: Any = first
        try:
            while message is not grpc.aio.EOF:
                yield f"data: {await _json(message)}\n\n"
                reading = asyncio.ensure_future(call.read())
                while (await asyncio.wait([reading], timeout=_KEEP_ALIVE_SECONDS))[1]:
                    yield ":\n\n"
                message = reading.result()
        except grpc.RpcError as error:
            yield f"event: error\ndata: {json.dumps(failures.body(LakemillError.from_rpc(error)))}\n\n"

    # nginx would otherwise hold the events back.
    return StreamingResponse(chunks(), media_type=EVENTS_TYPE, headers={"x-accel-buffering": "no"})


async def rows(call: Stream, query: QueryRequest) -> Response:
    media_type = "application/octet-stream" if query.file_name else ROW_TYPES.get(query.format, "application/json")
    held = b""
    parts = (part.data async for part in call)
    while len(held) < _HELD_BYTES:
        if (data := await anext(parts, None)) is None:
            return Response(held, media_type=media_type)
        held += data

    async def chunks() -> AsyncIterator[bytes]:
        """A failure from here on breaks the connection, so that no client takes part of a result for the whole."""
        yield held
        async for data in parts:
            yield data

    return StreamingResponse(chunks(), media_type=media_type)


async def _json(message: Message) -> str:
    """In a thread: a project of 10,000 models takes seconds, which other callers should not wait for."""
    return await asyncio.to_thread(_project_text if isinstance(message, GetProjectResponse) else _text, message)


def _text(message: Message) -> str:
    return json.dumps(to_json(message), separators=(",", ":"), check_circular=False)


def _project_text(response: Any) -> str:
    """Models are most of it, and seldom change between two calls, so the text of each is kept by its bytes."""
    models = ",".join(
        _model_text(sent) if len(sent := model.SerializeToString()) <= _LARGEST_KEPT_MODEL else _text(model)
        for model in response.models
    )
    response.ClearField("models")
    # No text can hold these bare quotes, and no earlier field has that name.
    return _text(response).replace('"models":[]', f'"models":[{models}]', 1)


@functools.lru_cache(maxsize=4096)
def _model_text(sent: bytes) -> str:
    return _text(Model.FromString(sent))
