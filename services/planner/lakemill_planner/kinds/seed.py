"""Plans seeds, which are tables whose rows stand in a CSV file of the project."""

import csv

from lakemill.errors import LakemillError
from lakemill.tables import fold
from lakemill_common import csvfile
from lakemill_planner import limits
from lakemill_planner.config import values
from lakemill_planner.config.files import FileKind
from lakemill_planner.kinds import KindRules
from lakemill_planner.memo import Memo, digest
from lakemill_planner.nodes.draft import Declaration, Draft
from lakemill_planner.nodes.node import Node
from lakemill_planner.problems import Report, closest
from lakemill_planner.render.adapter import Shape
from lakemill_planner.render.renderer import Renderer

_FORMAT = {"delimiter": values.text, "date_format": values.text, "decimal_separator": values.one_of(".", ",")}


class Rules(KindRules):
    """A seed's step carries its file, and its columns come from reading that."""

    fields = _FORMAT | {"column_types": values.texts}
    file_kind, section = FileKind.SEED, "seeds"

    def read(self, declared: Declaration, renderer: Renderer) -> None:
        """A CSV file sets no fields."""

    def settle(self, declared: Declaration) -> None:
        declared.settings.given["materialized"] = "table"
        super().settle(declared)

    def add_body(self, draft: Draft) -> None:
        node, settings, content = draft.node, draft.node.settings, draft.declared.file.content
        place = settings.place_of("column_types")
        if len(content) > limits.SEED_BYTES:
            message = f"the seed is larger than {limits.SEED_BYTES // 2**20} MiB"
            node.report.error("limit_exceeded", message, settings.place, "bring it in with `lakemill load`")
            return
        seed, promised = node.step.seed, settings.columns.values() if settings.enforce_contract else ()
        seed.csv = content
        for key in _FORMAT:
            setattr(seed, key, settings.get(key, ""))
        types = {each.name: each.type for each in promised if each.type} | settings.get("column_types", {})
        if draft.conventions.dbt_seed_types:
            types = types and _for_own_columns(types, node)
            seed.iso_dates_only, seed.narrow_types = not seed.date_format, True
            seed.null_values.extend(("null", "NULL", "Null"))
        for name, kind in types.items():
            is_double = draft.renderer.project.float_is_double and kind.strip().lower() == "float"
            seed.column_types[name] = draft.type_named("double" if is_double else kind, place)
        node.fingerprint = digest(seed.SerializeToString(deterministic=True))

    def columns(self, node: Node, memo: Memo, report: Report) -> Shape | None:
        key = ("seed", node.fingerprint)
        try:
            columns, warnings = found = memo.get(key) or csvfile.seed_columns(node.step.seed)
        except LakemillError as error:
            report.error("bad_seed", error.message, node.settings.place)
            return None
        memo.keep(key, found)
        for warning in warnings:
            report.warn("seed", warning, node.settings.place)
        return tuple((column.name, column.type) for column in columns)


def _for_own_columns(types: dict[str, str], node: Node) -> dict[str, str]:
    """dbt passes over a type for a column that the seed lacks, so one list can serve a folder of seeds."""
    lines = node.step.seed.csv.decode("utf-8-sig", "replace").lstrip("\r\n").splitlines(keepends=True)
    try:
        header = next(csv.reader(lines, delimiter=node.settings.get("delimiter", ",")), [])
    except (csv.Error, TypeError, ValueError):
        return types  # Reading the seed will say what is wrong with it.
    names, place = {fold(name.strip()) for name in header}, node.settings.place_of("column_types")
    for name in types:
        if fold(name) not in names and (match := closest(name, header, cutoff=0.85)):
            message = f"the seed has no column {name!r} to give a type"
            node.report.warn("unknown_column", message, place, f"did you mean {match!r}?")
    return {name: kind for name, kind in types.items() if fold(name) in names}
