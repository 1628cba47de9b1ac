"""Reads what a Python model asks for from its syntax tree. The planner never runs the code."""

import ast
import re
import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lakemill.tables import fold
from lakemill_planner.config.yamltext import Block
from lakemill_planner.memo import digest
from lakemill_planner.problems import Place, ProjectError, Report
from lakemill_planner.render.references import Reference


class Import(NamedTuple):
    """Holds what one `import` asks for. `level` is the number of dots before the module."""

    module: str
    names: tuple[str, ...] = ()
    level: int = 0


@dataclass
class PythonFacts:
    """Holds what the syntax tree tells of a Python model."""

    # Comments and layout do not change it.
    hash: str
    imports: list[Import]
    # The arguments of each `ref` and `source` call, with its place.
    refs: dict[tuple[str, ...], Place] = field(default_factory=dict)
    sources: dict[tuple[str, ...], Place] = field(default_factory=dict)
    config: list[Block] = field(default_factory=list)
    strings: set[str] = field(default_factory=set)
    # Where each is first given anything but the whole of a `ref` or `source` of its own name.
    variables: dict[str, Place] = field(default_factory=dict)
    asks_if_incremental: bool = False

    def queries_variable(self, name: str) -> Place | None:
        """Where the variable is set, if some text seems to be SQL that reads it."""
        reading = re.compile(rf"\b(?:from|join)\s+{re.escape(name)}\b(?!\.)", re.IGNORECASE)
        return self.variables.get(fold(name)) if any(map(reading.search, self.strings)) else None


def parsed(text: str, path: str) -> tuple[ast.Module, str]:
    """Returns the syntax tree, and a hash of it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
        return tree, digest(ast.dump(tree))
    except SyntaxError as error:
        raise ProjectError("syntax_error", error.msg, "correct the Python", Place(path, error.lineno or 1)) from None
    except (RecursionError, MemoryError, ValueError):
        raise ProjectError("limit_exceeded", "the code nests too deeply") from None


def imports_in(tree: ast.Module) -> list[Import]:
    """Returns those within functions too."""
    found: list[Import] = []
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                found += (Import(each.name) for each in aliases)
            case ast.ImportFrom(module, aliases, level):
                found.append(Import(module or "", tuple(each.name for each in aliases), level))
    return found


def read_python(text: str, path: str, report: Report) -> PythonFacts:
    tree, tree_hash = parsed(text, path)
    facts = PythonFacts(tree_hash, imports_in(tree))
    functions = {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef)}
    model = functions.get("model")
    if not model or len(parameters := model.args.posonlyargs + model.args.args) != 2:
        place = Place(path, model.lineno if model else 1)
        raise ProjectError("bad_python_model", "a Python model needs `def model(ctx, session)`", place=place)
    contexts = {parameters[0].arg, "ctx", "dbt"}
    namesakes = set()
    for node in sorted(ast.walk(tree), key=lambda node: getattr(node, "lineno", 0)):
        match node:
            case ast.Assign([ast.Name(name) as target], ast.Call(ast.Attribute(attr="ref" | "source"), [*_, last])):
                if isinstance(last, ast.Constant) and last.value == name:
                    namesakes.add(target)
            case ast.Name(name, ast.Store()) | ast.arg(name) if node not in namesakes:
                facts.variables.setdefault(fold(name), Place(path, node.lineno))
            case ast.Constant(str() as string):
                facts.strings.add(string)
            case ast.Attribute(attr="is_incremental"):
                facts.asks_if_incremental = True
            case ast.Call(ast.Attribute(ast.Name(owner), "ref" | "source" | "config" as method)) if owner in contexts:
                _read_call(node, method, Place(path, node.lineno), facts, report)
    return facts


def _read_call(call: ast.Call, method: str, place: Place, facts: PythonFacts, report: Report) -> None:
    try:
        arguments = tuple(ast.literal_eval(each) for each in call.args)
        keywords: dict[str, Any] = {}
        for each in call.keywords:
            value = ast.literal_eval(each.value)
            keywords.update({each.arg: value} if each.arg else value)
        if method == "config":
            keywords = dict(*arguments, **keywords)
    except (ValueError, TypeError):
        hint = "the planner reads the code without running it"
        report.error("bad_python_model", f"the arguments of {method}() must be written out", place, hint)
        return
    are_names = len(arguments) in (2, 1 + (method == "source")) and all(isinstance(each, str) for each in arguments)
    if method == "ref" and are_names and keywords.keys() <= {"v", "version"} and any(keywords.values()):
        arguments, keywords = (*arguments[:-1], Reference.of(arguments[-1], **keywords).name), {}
    if method == "config":
        facts.config.append(Block(keywords, place))
    elif keywords or not are_names:
        report.error("bad_python_model", "write ref('model') or source('schema', 'table')", place)
    else:
        (facts.refs if method == "ref" else facts.sources).setdefault(arguments, place)
