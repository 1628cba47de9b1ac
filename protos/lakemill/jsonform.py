"""Messages as the JSON that users see: `.proto` field names, enums as plain words, integers as numbers."""

import base64
import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)
Converter = Callable[[Any], Any]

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
    blank, lists, maps, converters = _layout(message.DESCRIPTOR)
    # Most fields are unset, and reading each would take several times as long as listing the others.
    fields = blank.copy()
    for name in lists:
        fields[name] = []
    for name in maps:
        fields[name] = {}
    for field, value in message.ListFields():
        name, convert = converters[field]
        fields[name] = convert(value) if convert else value
    return fields


def from_json(data: Any, kind: type[M]) -> M:
    """The reverse of `to_json`. Raises ValueError, naming the field."""
    if not isinstance(data, dict):
        raise ValueError("expected a JSON object")
    try:
        return json_format.ParseDict(_number_enums(data, kind.DESCRIPTOR), kind())
    except json_format.ParseError as error:
        raise ValueError(str(error)) from error


@functools.cache
def _layout(descriptor: Any) -> tuple[dict[str, Any], list[str], list[str], dict[Any, tuple[str, Converter | None]]]:
    """Returns the JSON of an empty message, which of its fields are lists and maps, and each field's converter."""
    converters = {field: (field.name, _field_converter(field)) for field in descriptor.fields}
    blank: dict[str, Any] = {}
    for field, (name, convert) in converters.items():
        if not field.has_presence:
            blank[name] = convert(field.default_value) if convert else field.default_value
    lists, maps = ([name for name, value in blank.items() if isinstance(value, kind)] for kind in (list, dict))
    return blank, lists, maps, converters


def _field_converter(field: Any) -> Converter | None:
    if field.message_type and field.message_type.GetOptions().map_entry:
        of_value = _value_converter(field.message_type.fields_by_name["value"]) or (lambda value: value)
        return lambda entries: {key: of_value(entries[key]) for key in sorted(entries)}
    convert = _value_converter(field)
    if not field.is_repeated:
        return convert
    return (lambda items: list(map(convert, items))) if convert else list


def _value_converter(field: Any) -> Converter | None:
    """Returns None for a value that JSON takes as it is."""
    match field.type:
        case FieldDescriptor.TYPE_MESSAGE if field.message_type.name == "Timestamp":
            return lambda time: time.ToJsonString()
        case FieldDescriptor.TYPE_MESSAGE:
            return to_json
        case FieldDescriptor.TYPE_ENUM:
            words = enum_words(field.enum_type)
            return lambda number: words.get(number, _UNKNOWN)
        case FieldDescriptor.TYPE_BYTES:
            return lambda data: base64.b64encode(data).decode()
    return None


def _number_enums(value: Any, descriptor: Any, field: Any = None) -> Any:
    if isinstance(value, list):
        return [_number_enums(item, descriptor, field) for item in value]
    if field and field.enum_type and isinstance(value, str):
        return _enum_number(field, value)
    if descriptor and isinstance(value, dict):
        fields = descriptor.fields_by_name
        return {
            name: _number_enums(item, fields[name].message_type, fields[name]) if name in fields else item
            for name, item in value.items()
        }
    return value


def _enum_number(field: Any, text: str) -> int | str:
    """Protobuf's own spellings, a value's full name or its number, are left for its parser."""
    numbers = _enum_numbers(field.enum_type)
    if not (text in numbers or text in field.enum_type.values_by_name or text.isdecimal()):
        raise ValueError(f"{field.name} is one of {', '.join(filter(None, numbers))}, and not {text!r}")
    return numbers.get(text, text)
