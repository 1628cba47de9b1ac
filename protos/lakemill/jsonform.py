"""Messages as the JSON that users see: `.proto` field names, enums as plain words, integers as numbers."""

import base64
import functools
import re
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

# A newer peer may send an enum value that this one has no name for.
_UNKNOWN = "unknown"


@functools.cache
def enum_words(enum: Any) -> dict[int, str]:
    """For an enum's descriptor: STEP_STATE_BUILT is "built", and the unspecified value is ""."""
    prefix = re.sub(r"(?<!^)(?=[A-Z])", "_", enum.name).upper() + "_"
    return {value.number: value.name.removeprefix(prefix).lower() if value.number else "" for value in enum.values}


def word(enum: Any, number: int) -> str:
    """`word(StepState, step.state)`."""
    return enum_words(enum.DESCRIPTOR).get(number, _UNKNOWN)


def number(enum: Any, text: str) -> Any:
    """The reverse of `word`."""
    return _enum_numbers(enum.DESCRIPTOR)[text]


@functools.cache
def _enum_numbers(enum: Any) -> dict[str, int]:
    return {text: number for number, text in enum_words(enum).items()}


def to_json(message: Message) -> dict[str, Any]:
    """Fields that can be absent appear only when set; all others always do."""
    return {
        field.name: _field_to_json(field, getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or message.HasField(field.name)
    }


def from_json(data: Any, kind: type[M]) -> M:
    """The reverse of `to_json`. Raises ValueError, naming the field."""
    if not isinstance(data, dict):
        raise ValueError("expected a JSON object")
    try:
        return json_format.ParseDict(_number_enums(data, kind.DESCRIPTOR), kind())
    except json_format.ParseError as error:
        raise ValueError(str(error)) from error


def _field_to_json(field: Any, value: Any) -> Any:
    if not field.is_repeated:
        return _value_to_json(field, value)
    if field.message_type and field.message_type.GetOptions().map_entry:
        of_values = field.message_type.fields_by_name["value"]
        return {key: _value_to_json(of_values, value[key]) for key in sorted(value)}
    return [_value_to_json(field, item) for item in value]


def _value_to_json(field: Any, value: Any) -> Any:
    match field.type:
        case FieldDescriptor.TYPE_MESSAGE if field.message_type.name == "Timestamp":
            return value.ToJsonString()
        case FieldDescriptor.TYPE_MESSAGE:
            return to_json(value)
        case FieldDescriptor.TYPE_ENUM:
            return enum_words(field.enum_type).get(value, _UNKNOWN)
        case FieldDescriptor.TYPE_BYTES:
            return base64.b64encode(value).decode()
        case _:
            return value


def _number_enums(value: Any, descriptor: Any, enum: Any = None) -> Any:
    if isinstance(value, list):
        return [_number_enums(item, descriptor, enum) for item in value]
    if enum and isinstance(value, str):
        return _enum_numbers(enum).get(value, value)
    if descriptor and isinstance(value, dict):
        fields = descriptor.fields_by_name
        return {
            name: _number_enums(item, fields[name].message_type, fields[name].enum_type) if name in fields else item
            for name, item in value.items()
        }
    return value
