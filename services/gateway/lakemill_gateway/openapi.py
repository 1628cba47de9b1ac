"""The OpenAPI document, from the route table and the messages' descriptors."""

import re
from importlib import metadata
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from lakemill.errors import Reason
from lakemill.jsonform import enum_words
from lakemill.v1.manifest_pb2 import Diagnostic
from lakemill_gateway.encoding import EVENTS_TYPE, ROW_TYPES
from lakemill_gateway.routes import PREFIX, ROUTES, Route

Json = dict[str, Any]

_TEXT = {"type": "string"}
_SCALARS = {
    FieldDescriptor.TYPE_STRING: _TEXT,
    FieldDescriptor.TYPE_BYTES: {"type": "string", "contentEncoding": "base64"},
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_INT32: {"type": "integer", "format": "int32"},
    FieldDescriptor.TYPE_INT64: {"type": "integer", "format": "int64"},
    FieldDescriptor.TYPE_DOUBLE: {"type": "number"},
}


def document() -> Json:
    schemas = _Schemas()
    paths: dict[str, Json] = {}
    for route in ROUTES:
        paths.setdefault(PREFIX + route.path, {})[route.verb.lower()] = _operation(route, schemas)
    error = {
        "reason": {"type": "string", "enum": list(Reason)},
        "message": _TEXT,
        "diagnostics": {"type": "array", "items": schemas.message(Diagnostic.DESCRIPTOR)},
    }
    failure = {"description": "A failure.", "content": _as_json(_object({"error": _object(error)}))}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Lakemill", "version": metadata.version("lakemill")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Error": failure},
            "schemas": schemas.by_name,
        },
    }


class _Schemas:
    """Gathers the schema of each message that is referred to."""

    def __init__(self) -> None:
        self.by_name: dict[str, Json] = {}

    def message(self, descriptor: Any) -> Json:
        if descriptor.name == "Timestamp":
            return {"type": "string", "format": "date-time"}
        if descriptor.name not in self.by_name:
            self.by_name[descriptor.name] = _object({field.name: self.field(field) for field in descriptor.fields})
        return {"$ref": f"#/components/schemas/{descriptor.name}"}

    def field(self, field: Any) -> Json:
        if (inner := field.message_type) and inner.GetOptions().map_entry:
            return {"type": "object", "additionalProperties": self.field(inner.fields_by_name["value"])}
        if field.enum_type:
            one: Json = {"type": "string", "enum": list(enum_words(field.enum_type).values())}
        else:
            one = self.message(inner) if inner else _SCALARS[field.type]
        return {"type": "array", "items": one} if field.is_repeated else one


def _operation(route: Route, schemas: _Schemas) -> Json:
    fields = {name: schemas.field(field) for name, field in route.fields.items()}
    operation: Json = {
        "operationId": "_".join([route.verb.lower(), *re.findall(r"\w+", route.path)]),
        "summary": route.summary,
        "description": f"Calls `{route.method.full_name}`.",
        "tags": [route.method.containing_service.name.removesuffix("Service")],
        "parameters": [{"name": name, "in": "path", "required": True, "schema": _TEXT} for name in route.path_names],
        "responses": {
            "200": {"description": "Done.", "content": _answer(route, schemas)},
            "default": {"$ref": "#/components/responses/Error"},
        },
    }
    if not route.has_body:
        operation["parameters"] += [{"name": name, "in": "query", "schema": each} for name, each in fields.items()]
        return operation
    for name, (part, field) in route.lifted.items():
        fields[name] = {**schemas.field(field), "description": f"Short for `{part}.{name}`."}
    if "files" in fields:
        fields["files"] = {"type": "object", "additionalProperties": _TEXT, "description": "Each file's text, by path."}
    return operation | {"requestBody": {"content": _as_json(_object(fields))}}


def _answer(route: Route, schemas: _Schemas) -> Json:
    if route.rpc == "Query":
        as_text = {media_type: {"schema": _TEXT} for media_type in ROW_TYPES.values()}
        return as_text | _as_json({"type": "array", "items": {"type": "object"}})
    message = schemas.message(route.method.output_type)
    return {EVENTS_TYPE: {"schema": message}} if route.method.server_streaming else _as_json(message)


def _object(properties: Json) -> Json:
    return {"type": "object", "properties": properties}


def _as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
