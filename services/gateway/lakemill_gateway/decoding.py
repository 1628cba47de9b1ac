"""From a path, a query and a body to an RPC's request."""

import json
from collections.abc import Mapping
from typing import Any

from google.protobuf import message_factory
from starlette.datastructures import QueryParams

from lakemill.errors import LakemillError, Reason
from lakemill.jsonform import from_json
from lakemill_gateway.routes import Route

# An error quotes the value that it refuses, which may be of any length.
_MAX_MESSAGE = 1000


def decode(route: Route, path: Mapping[str, str], query: QueryParams, body: bytes) -> Any:
    try:
        given = _from_query(route, query) | _from_body(body)
        # Text by path, where the message has a list of files in base64.
        texts = given.pop("files") if "files" in route.lifted and "files" in given else {}
        named = {name: value for name, value in path.items() if name in route.method.input_type.fields_by_name}
        fields = _nested(route, given) | named | dict(route.fixed)
        request: Any = from_json(fields, message_factory.GetMessageClass(route.method.input_type))
        if not isinstance(texts, dict) or not all(isinstance(text, str) for text in texts.values()):
            raise ValueError('`files` must give the text of each file by its path: {"models/a.sql": "select 1"}')
        for name, text in texts.items():
            request.source.files.add(path=name, content=text.encode())
    except RecursionError as error:
        raise LakemillError(Reason.INVALID_ARGUMENT, "the body is nested too deeply") from error
    except ValueError as error:
        raise LakemillError(Reason.INVALID_ARGUMENT, str(error)[:_MAX_MESSAGE]) from error
    return request


def _from_query(route: Route, query: QueryParams) -> dict[str, Any]:
    known = route.fields | {name: field for name, (_, field) in route.lifted.items()}
    given: dict[str, Any] = {}
    for name in query:
        values: list[Any] = query.getlist(name)
        if (field := known.get(name)) and field.type == field.TYPE_BOOL:
            values = [{"true": True, "false": False}.get(value.lower(), value) for value in values]
        if field and field.type in (field.TYPE_INT32, field.TYPE_INT64) and not values[0].lstrip("-").isdecimal():
            raise ValueError(f"{name} takes a whole number, not {values[0]!r}")
        given[name] = values if len(values) > 1 or (field and field.is_repeated) else values[0]
    return given


def _from_body(body: bytes) -> dict[str, Any]:
    try:
        given = json.loads(body or b"{}")
        # Refuses half of a surrogate pair, which JSON can spell and no message can hold.
        json.dumps(given, ensure_ascii=False).encode()
    except ValueError as error:
        raise ValueError(f"the body is not JSON: {error}") from error
    if not isinstance(given, dict):
        raise ValueError("the body must be a JSON object")
    return given


def _nested(route: Route, given: dict[str, Any]) -> dict[str, Any]:
    """Moves each lifted field into its part."""
    own, lifted = route.fields, route.lifted
    fields = {name: value for name, value in given.items() if name in own}
    for name in given.keys() - own:
        if name not in lifted:
            raise ValueError(f"unknown field {name!r}: this route takes {', '.join([*own, *lifted]) or 'none'}")
        part = fields.setdefault(lifted[name][0], {})
        if not isinstance(part, dict) or name in part:
            raise ValueError(f"give {name!r} in {lifted[name][0]!r} or beside it, not both")
        part[name] = given[name]
    return fields
