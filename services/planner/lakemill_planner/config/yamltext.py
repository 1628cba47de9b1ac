"""Reads YAML into mappings that remember where each key stands."""

import copy
import re
from collections.abc import Collection, Iterable
from typing import Any

import yaml

from lakemill_planner import limits
from lakemill_planner.config.conventions import LAKEMILL, Conventions
from lakemill_planner.problems import NOWHERE, Place, ProjectError, did_you_mean

_LISTING_TEST = "accepted_values"
_TYPED_TAGS = frozenset(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null", "timestamp"))


class Block(dict[str, Any]):
    """Is a mapping that knows the line of each key. Keys stay text, so a column may be named `on` or `2024`."""

    def __init__(self, values: Any = (), place: Place = NOWHERE, lines: dict[str, int] | None = None) -> None:
        super().__init__(values)
        self.place, self._lines = place, lines or {}
        # The keys that YAML reads as something other than text, by their text.
        self.typed_keys: dict[str, Any] = {}

    def place_of(self, key: str) -> Place:
        return Place(self.place.path, self._lines.get(key, self.place.line))

    def with_values(self, values: Any) -> "Block":
        block = Block(values, self.place, self._lines)
        block.typed_keys = self.typed_keys
        return block

    def block(self, key: str) -> "Block":
        """The mapping under a key, which may be absent."""
        value = self.get(key)
        if value is not None and not isinstance(value, dict):
            raise ProjectError("bad_value", f"`{key}` must be a mapping", place=self.place_of(key))
        return as_block(value or {}, self.place_of(key))

    def named_blocks(self, key: str) -> list["Block"]:
        """The list under a key, each of whose entries has a `name`."""
        value = self.get(key) or []
        if not isinstance(value, list) or not all(isinstance(each, dict) and "name" in each for each in value):
            message = f"`{key}` must be a list of `- name: ...` entries"
            raise ProjectError("bad_value", message, place=self.place_of(key))
        return [as_block(each, self.place_of(key)) for each in value]


def as_block(value: dict[Any, Any], place: Place) -> Block:
    return value if isinstance(value, Block) else Block({str(key): each for key, each in value.items()}, place)


def as_data(value: Any) -> Any:
    """Returns a value as templates get it, with keys of their own types: in `{1: one}` the key is a number."""
    if isinstance(value, dict):
        typed = value.typed_keys if isinstance(value, Block) else {}
        return {typed.get(key, key): as_data(each) for key, each in value.items()}
    return list(map(as_data, value)) if isinstance(value, list) else value


def refuse_unknown(block: Block, known: Collection[str], owner: str) -> None:
    for key in block:
        if key not in known:
            message = f"{owner} has no field `{key}`"
            raise ProjectError("unknown_field", message, did_you_mean(key, known), block.place_of(key))


class _DbtLoader(yaml.CSafeLoader):
    """YAML 1.1, as dbt reads it."""

    origin = NOWHERE
    refuses_repeats = False

    def construct_block(self, node: yaml.MappingNode) -> Block:
        seen = set()
        for key, _ in node.value:
            is_text = isinstance(key, yaml.ScalarNode)
            if not is_text or (self.refuses_repeats and key.value in seen):
                problem = f"`{key.value}` is given twice" if is_text else "a value that starts with { needs quotes"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        self.flatten_mapping(node)
        values = {key.value: self.construct_object(value, deep=True) for key, value in self.entries_of(node)}
        lines = {key.value: self.origin.line + key.start_mark.line for key, _ in node.value}
        block = Block(values, Place(self.origin.path, self.origin.line + node.start_mark.line), lines)
        block.typed_keys = {key.value: self.construct_object(key) for key, _ in node.value if key.tag in _TYPED_TAGS}
        return block

    def entries_of(self, node: yaml.MappingNode) -> Iterable[tuple[yaml.Node, yaml.Node]]:
        return node.value  # type: ignore[no-any-return]


class _Loader(_DbtLoader):
    """Here `no`, `010` and `1:30` stay text, as their writer meant."""

    refuses_repeats = True

    def entries_of(self, node: yaml.MappingNode) -> Iterable[tuple[yaml.Node, yaml.Node]]:
        is_long_form = any(key.value == "test_name" and value.value == _LISTING_TEST for key, value in node.value)
        for key, value in node.value:
            yield key, _fractions_as_text(value) if is_long_form or key.value == _LISTING_TEST else value


def _fractions_as_text(node: yaml.Node) -> yaml.Node:
    """As a float, `1.10` would no longer match its own text. A copy, since an alias may share the node."""
    copied = copy.copy(node)
    if isinstance(node, yaml.MappingNode):
        copied.value = [(key, _fractions_as_text(value)) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        copied.value = list(map(_fractions_as_text, node.value))
    elif node.tag == "tag:yaml.org,2002:float":
        copied.tag = "tag:yaml.org,2002:str"
    return copied


_DbtLoader.add_constructor("tag:yaml.org,2002:map", _DbtLoader.construct_block)
_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":bool", ":int", ":value"))]
    for first, resolvers in _DbtLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("(?i:true|false)$"), "tTfF")
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile("-?(0|[1-9][0-9_]*)$"), "-0123456789")


def load(text: str, origin: Place, conventions: Conventions = LAKEMILL) -> Any:
    """`origin` is the place of the text's first line."""
    loader = (_DbtLoader if conventions.yaml_1_1 else _Loader)(text)
    loader.origin = origin
    try:
        if "*" in text or len(text) > 2 * limits.YAML_DEPTH:
            _check_size(text, origin)
        return loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        line = origin.line + (error.problem_mark.line if error.problem_mark else 0)
        tabs = "\t" in text and "cannot start any token" in str(error.problem)
        hint = "indent with spaces, not tabs" if tabs else "check the indentation, and quote text that holds `: `"
        raise ProjectError("bad_yaml", f"not valid YAML: {error.problem}", hint, Place(origin.path, line)) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise ProjectError("bad_yaml", f"not valid YAML: {error}", place=origin) from None


def load_block(text: str, origin: Place, conventions: Conventions = LAKEMILL) -> Block:
    value = load(text, origin, conventions)
    if value is not None and not isinstance(value, Block):
        raise ProjectError("bad_yaml", "expected `field: value` lines", "put a space after each colon", origin)
    return value or Block(place=origin)


def _check_size(text: str, origin: Place) -> None:
    """Counts before anything is built: libyaml recurses without a limit, and aliases multiply."""
    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = limits.YAML_VALUES  # An alias inside its own anchor has no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > limits.YAML_DEPTH or count > limits.YAML_VALUES:
            depth, size = limits.YAML_DEPTH, limits.YAML_VALUES
            message = f"the YAML nests deeper than {depth} levels or expands past {size:,} values"
            raise ProjectError("limit_exceeded", message, "use fewer aliases, or split the file", origin)
