"""Plans Python models, whose code gives the rows of one or more tables."""

import json
import re

from lakemill.kinds import materialized_as
from lakemill.tables import Table, fold
from lakemill_planner.config import values
from lakemill_planner.config.fields import MATERIALIZATIONS
from lakemill_planner.config.files import File, FileKind, text_of
from lakemill_planner.config.header import split_header
from lakemill_planner.kinds import KindRules
from lakemill_planner.kinds.python.code import PythonFacts, read_python
from lakemill_planner.kinds.python.imports import Imports
from lakemill_planner.memo import digest
from lakemill_planner.nodes.draft import Declaration, Draft
from lakemill_planner.problems import Place
from lakemill_planner.render.renderer import Renderer
from lakemill_planner.render.template import Call, Template

_DEFINES_MODEL = re.compile(rb"(?:^|\r|\xef\xbb\xbf)def\s+model\s*\(|#\s*@(?:model|definite):", re.MULTILINE)
_FIELDS = {"deterministic": values.flag, "env": values.texts}
_ONLY_DESCRIBING = ("description", "tags", "owner", "layer", "compute_profile", "env", "renamed_from")


class Rules(KindRules):
    """A Python model's step carries its code, and a query for each table that the code asks for."""

    fields = _FIELDS
    file_kind = FileKind.PYTHON
    unchecked = "it is Python, whose columns are known only when it runs"

    def is_model(self, file: File) -> bool:
        """A folder may also hold scripts."""
        return _DEFINES_MODEL.search(file.content) is not None

    def read(self, declared: Declaration, renderer: Renderer) -> None:
        path = declared.file.path
        declared.text = text_of(path, declared.file.content)
        declared.layers.append(split_header(declared.text, path, "#", renderer.project.fields.names)[0])
        declared.body = facts = read_python(declared.text, path, declared.report)
        declared.layers += facts.config
        declared.own_fields = facts.strings

    def settle(self, declared: Declaration) -> None:
        settings = declared.settings
        materialized = settings.given.setdefault("materialized", "table")
        if not materialized_as(MATERIALIZATIONS[materialized]).stores_rows:
            # A folder's default is meant for its SQL models, and so is no fault.
            if (place := settings.place_of("materialized")).path == declared.file.path:
                declared.report.error("bad_value", f"a Python model cannot be {materialized!r}", place, "use `table`")
            settings.given["materialized"] = "table"
        declared.has_named_outputs = bool(declared.body and settings.outputs)

    def add_body(self, draft: Draft) -> None:
        node, settings, code = draft.node, draft.node.settings, draft.node.step.python
        if not (facts := draft.declared.body):
            return
        for function, calls in (("ref", facts.refs), ("source", facts.sources)):
            for arguments, place in calls.items():
                is_own = function == "ref" and arguments[0] == draft.renderer.project.name
                name = arguments[-1] if is_own else ".".join(arguments)
                query = Template("", ["FROM ", Call(function, arguments, {}, place.line)])
                node.add(f"{function}:{name}", ("python", f"{function}s", name), draft.render(query, place))
        _check_variables(draft, facts)
        config = {key: value for key, value in settings.given.items() if key not in _ONLY_DESCRIBING}
        if "group" not in draft.declared.own_fields:
            config.pop("group", None)  # It only serves to select models, unless the code reads it.
        code.source, code.named_outputs = draft.declared.text, bool(settings.outputs)
        code.config_json = json.dumps(config, default=str, sort_keys=True)
        code.env.update(settings.get("env", {}))
        node.step.volatility = "" if settings.get("deterministic") else "is Python without `deterministic: true`"
        env = json.dumps(settings.get("env"), sort_keys=True)
        node.fingerprint = digest(facts.hash, code.config_json, env, *settings.outputs, *_add_modules(draft, facts))
        draft.asks_if_incremental = facts.asks_if_incremental
        if settings.outputs and settings.all_tests():
            message, place = "a model with `outputs` has no table of its own to test", settings.place_of("tests")
            node.report.error("bad_test", message, place, "put each test under the output that it checks")


def _add_modules(draft: Draft, facts: PythonFacts) -> list[str]:
    """Puts the files that the model imports in its step, and returns their hashes."""
    node, path = draft.node, draft.declared.file.path

    def read(wanted: str) -> bytes | None:
        content = node.files_looked_up[wanted] = draft.renderer.project.python_files.get(wanted)
        # A model is often named after the library that it uses, which its imports must still find.
        return None if content and _DEFINES_MODEL.search(content) else content

    imports = Imports(path, read)
    with node.report.catching("", Place(path, 1)):
        imports.follow(facts.imports)
    for name, module in imports.modules.items():
        node.step.python.modules[name].CopyFrom(module)
    return imports.hashes


def _check_variables(draft: Draft, facts: PythonFacts) -> None:
    """In the SQL that the code runs, a table in `main` hides a variable of the same name."""
    node = draft.node
    seen = [target.table for target in node.refs.values()]
    seen += (Table(source.schema, source.identifier) for source in node.sources.values())
    seen += node.tables if node.kind.holds_history else ()
    say = node.report.warn if draft.conventions.tolerates_mistakes else node.report.error
    for table in seen:
        if fold(table.schema) == "main" and (place := facts.queries_variable(table.name)):
            message = f"in SQL, `{table.name}` means the table {table}, and not this variable"
            say("hidden_variable", message, place, "rename the variable")
