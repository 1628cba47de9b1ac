"""Plans seeds, which are tables whose rows stand in a CSV file of the project."""

import copy
import csv
import io

from lakemill.errors import LakemillError
from lakemill.tables import fold
from lakemill.v1.step_pb2 import Seed
from lakemill_common import csvfile
from lakemill_common.csvfile import dbt_seeds, layout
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
        by_contract, declared = (
            {each.name: each.type for each in promised if each.type},
            settings.get("column_types", {}),
        )
        types = by_contract | declared
        if draft.conventions.dbt_seed_types:
            types = types and _for_own_columns(by_contract, declared, node)
            # dbt has neither of these settings, so a seed that sets one wants Lakemill's reader.
            seed.as_dbt = not (seed.date_format or seed.decimal_separator)
            seed.iso_dates_only, seed.narrow_types = not seed.date_format, True
            seed.null_values.extend(("null", "NULL", "Null"))
        for name, kind in types.items():
            is_double = draft.renderer.project.float_is_double and kind.strip().lower() == "float"
            seed.column_types[name] = draft.type_named("double" if is_double else kind, place)
        node.fingerprint = _fingerprint(seed, as_dbt=seed.as_dbt)

    def columns(self, node: Node, memo: Memo, report: Report) -> Shape | None:
        seed = node.step.seed
        key = ("seed", _fingerprint(seed, as_dbt=seed.as_dbt))
        try:
            columns, warnings, depends_on_reader = found = memo.get(key) or csvfile.examine_seed(seed)
        except LakemillError as error:
            report.error("bad_seed", error.message, node.settings.place)
            return None
        memo.keep(key, found)
        # A hash covers only what decides the rows, and most seeds give the same rows with either reader.
        node.fingerprint = _fingerprint(seed, as_dbt=depends_on_reader)
        for warning in warnings:
            report.warn("seed", warning, node.settings.place)
        return tuple((column.name, column.type) for column in columns)


def _fingerprint(seed: Seed, *, as_dbt: bool) -> str:
    hashed = copy.copy(seed)
    hashed.as_dbt = as_dbt
    return digest(hashed.SerializeToString(deterministic=True))


def _for_own_columns(by_contract: dict[str, str], declared: dict[str, str], node: Node) -> dict[str, str]:
    """dbt passes over a type for a column that the seed lacks, so one list can serve a folder of seeds."""
    lines = io.StringIO(node.step.seed.csv.decode("utf-8-sig", "replace"), newline="")
    try:
        delimiter = layout.checked_delimiter(node.step.seed.delimiter) or ","
        names = dbt_seeds.column_names(next(csv.reader(lines, delimiter=delimiter), []))
    except (csv.Error, LakemillError, ValueError):
        return by_contract | declared  # Reading the seed will say what is wrong with it.
    for name in declared.keys() - set(names):
        if match := closest(name, names, cutoff=0.85):
            message, place = f"the seed has no column {name!r} to give a type", node.settings.place_of("column_types")
            node.report.warn("unknown_column", message, place, f"did you mean {match!r}?")
    # A contract names a column in any letter case, and `column_types` only as the header does.
    promised = {fold(name): kind for name, kind in by_contract.items()}
    return {name: kind for name in names if (kind := declared.get(name) or promised.get(fold(name)))}
