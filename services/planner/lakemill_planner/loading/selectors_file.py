"""Reads selectors.yml, in which a project gives names to selections."""

from typing import Any

from lakemill.v1.manifest_pb2 import NamedSelector, SelectorDefinition
from lakemill_planner.config import values, yamltext
from lakemill_planner.config.files import Contents, text_of
from lakemill_planner.config.yamltext import Block
from lakemill_planner.loading.project_file import setting
from lakemill_planner.problems import BadValueError, Place, did_you_mean
from lakemill_planner.render.renderer import Renderer

PATH = "selectors.yml"


def read(contents: Contents, renderer: Renderer) -> list[NamedSelector]:
    report, selectors = renderer.project.report, dict[str, NamedSelector]()
    document = yamltext.load_block(text_of(PATH, contents.get(PATH, b"")), Place(PATH, 1), renderer.project.conventions)
    for entry in document.named_blocks("selectors"):
        name = setting(entry, "name", values.name, "", renderer)
        is_default = setting(entry, "default", values.flag, False, renderer)
        definition = setting(entry, "definition", lambda each: _definition(each, selectors), None, renderer)
        if entry.get("definition") is None:
            report.error("bad_value", f"the selector {name!r} has no `definition`", entry.place)
        elif is_default and (other := next((each.name for each in selectors.values() if each.is_default), "")):
            report.error("bad_value", f"the selector {other!r} is the default already", entry.place_of("default"))
        elif is_default:
            message = f"a run with no selection takes only what the default selector {name!r} does"
            report.note("default_selector", message, entry.place_of("default"))
        selectors[name] = NamedSelector(name=name, is_default=is_default, definition=definition)
    return list(selectors.values())


def _definition(written: Any, earlier: dict[str, NamedSelector]) -> SelectorDefinition:
    if isinstance(written, str):
        return SelectorDefinition(term=written)
    fields = Block(values.mapping(written))
    if joining := next((key for key in ("union", "intersection") if key in fields), ""):
        parts = _listed(fields[joining])
        exclusions = [each for each in parts if isinstance(each, dict) and each.keys() == {"exclude"}]
        return SelectorDefinition(
            parts=[_definition(each, earlier) for each in parts if each not in exclusions],
            intersects=joining == "intersection",
            excluded=[_definition(each, earlier) for entry in exclusions for each in _listed(entry["exclude"])],
        )
    excluded = [_definition(each, earlier) for each in _listed(fields.get("exclude", []))]
    return SelectorDefinition(term=_term(fields, earlier), excluded=excluded)


def _term(fields: Block, earlier: dict[str, NamedSelector]) -> str:
    """Writes a method with its options as it would stand on the command line."""
    if len(fields) == 1:
        [(method, value)] = fields.items()
    elif "method" in fields and "value" in fields:
        method, value = fields["method"], fields["value"]
    else:
        raise BadValueError("needs a `method` and a `value`", "or write it as on the command line, such as tag:daily")
    if method == "selector" and values.name(value) not in earlier:
        hint = did_you_mean(str(value), earlier, "define it further up")
        raise BadValueError(f"names the selector {value!r}, which is not defined before it", hint)

    def depth(direction: str) -> str | None:
        limit = fields.get(f"{direction}_depth")
        return ("" if limit is None else str(values.count(limit))) if values.flag(fields.get(direction, 0)) else None

    body, up, down = f"{values.name(method)}:{values.name(value)}", depth("parents"), depth("children")
    if values.flag(fields.get("childrens_parents", False)):
        return f"@{body}"
    return ("" if up is None else f"{up}+") + body + ("" if down is None else f"+{down}")


def _listed(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError("needs a list under `union`, `intersection` and `exclude`")
    return value
