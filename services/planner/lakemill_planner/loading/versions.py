"""Reads a model's `versions`. Each version becomes a model of its own, with its share of the entry's properties."""

from collections.abc import Iterator

from lakemill.tables import fold
from lakemill_planner.config import values
from lakemill_planner.config.project import ModelVersion
from lakemill_planner.config.yamltext import Block, as_block
from lakemill_planner.problems import BadValueError

_TEST_KEYS = ("tests", "data_tests")


def read(entry: Block) -> Iterator[tuple[ModelVersion, list[str], Block, Block]]:
    """Yields each version, the stems that its file may have, its entry as if it had no versions, and its `config`."""
    name, listed = values.name(entry["name"]), entry["versions"]
    if not isinstance(listed, list) or not all(isinstance(each, dict) and "v" in each for each in listed):
        raise BadValueError("has `versions` that are no list of versions", "write each as `- v: 1`")
    by_number = {values.name(each["v"]): as_block(each, entry.place) for each in listed}
    if len(by_number) < len(listed):
        raise ValueError(f"lists a version of {name!r} twice")
    order = sorted(by_number, key=float if all(map(_is_number, by_number)) else str)
    latest = values.name(order[-1] if entry.get("latest_version") is None else entry["latest_version"])
    if latest not in by_number:
        raise BadValueError(f"has no version {latest} of {name!r}", "let `latest_version` name one of `versions`")
    for number, own in by_number.items():
        version = ModelVersion(name, own["v"], by_number[latest]["v"], order.index(number) > order.index(latest))
        stems = [values.name(own.get("defined_in") or f"{name}_v{number}"), *([name] if number == latest else [])]
        yield version, stems, _flattened(entry, own), own.block("config")


def _flattened(entry: Block, own: Block) -> Block:
    """A version's tests, constraints and description replace the model's. Its columns add to those that it includes."""
    has_tests = any(own.get(key) is not None for key in _TEST_KEYS)
    fields = {key: value for key, value in entry.items() if not (has_tests and key in _TEST_KEYS)}
    fields |= {key: own[key] for key in (*_TEST_KEYS, "constraints", "description") if own.get(key)}
    if not isinstance(columns := own.get("columns") or [], list):
        raise ValueError("has a version whose `columns` are no list")
    choice = next((each for each in columns if isinstance(each, dict) and "name" not in each), {})
    included, excluded = (
        {fold(name) for name in values.names(choice.get(key) or [])} for key in ("include", "exclude")
    )
    takes_all = "include" not in choice or bool(included & {"*", "all"})
    inherited = [
        column
        for column in entry.named_blocks("columns")
        if (name := fold(values.name(column["name"]))) not in excluded and (takes_all or name in included)
    ]
    return entry.with_values(fields | {"columns": [*inherited, *(each for each in columns if each is not choice)]})


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()
