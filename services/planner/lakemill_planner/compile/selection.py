"""Which models and tests a selection means."""

import fnmatch
import functools
import json
import posixpath
from collections.abc import Iterable, Iterator

from lakemill.jsonform import word
from lakemill.kinds import kind_of
from lakemill.v1.manifest_pb2 import Manifest, Model, SelectorDefinition
from lakemill.v1.step_pb2 import Materialization, VersionStanding
from lakemill_planner.compile import selectors
from lakemill_planner.compile.lineage import Lineage
from lakemill_planner.compile.matches import TEST_KINDS, Match, TestFinder, either
from lakemill_planner.compile.selectors import Term
from lakemill_planner.edges import reach
from lakemill_planner.problems import did_you_mean

# The models that each word stands for.
Index = dict[str, set[int]]


class Selector:
    """Finds the models that selectors match."""

    def __init__(self, lineage: Lineage, manifest: Manifest) -> None:
        self._lineage, self._project = lineage, manifest.name
        self._definitions = {each.name: each.definition for each in manifest.selectors}
        self._defined: dict[str, Match] = {}
        self._tests = TestFinder(lineage)
        self._indexes: dict[str, Index] = {}

    def matching(self, texts: Iterable[str], *, is_strict: bool = True) -> Match:
        """If strict, it raises for a term that matches nothing, which is most often a typo."""
        found = []
        for group in selectors.parse(texts, (name for name in self._lineage.position if " " in name or "," in name)):
            matches = [self._match(term, is_strict) for term in group]
            is_list = all(term.text.lower() in self._index("name") for term in group)
            found.append(either(matches) if is_list else self._tests.all_of(matches))
        return either(found)

    def named(self, name: str) -> Match:
        """Returns what a selector of selectors.yml matches."""
        if name not in self._definitions:
            hint = did_you_mean(name, self._definitions, "define it in selectors.yml")
            raise selectors.bad(f"there is no selector named {name!r}: {hint}")
        if name not in self._defined:
            self._defined[name] = Match()  # A selector that names itself gets nothing from that.
            self._defined[name] = self._by_definition(self._definitions[name])
        return self._defined[name]

    def _by_definition(self, definition: SelectorDefinition) -> Match:
        """As in dbt, a term may match nothing here, such as a tag that no model has yet."""
        if definition.parts:
            parts = list(map(self._by_definition, definition.parts))
            found = self._tests.all_of(parts) if definition.intersects else either(parts)
        else:
            found = self.matching(filter(None, [definition.term]), is_strict=False)
        return found.without(either(list(map(self._by_definition, definition.excluded))))

    def _match(self, term: Term, is_strict: bool) -> Match:
        value = term.value.lower()
        if term.method == "selector":
            found = self.named(term.value)
        else:
            tests = self._tests.find(term.method, value)
            is_known = bool(tests) or value in TEST_KINDS.get(term.method, ())
            found = Match(self._find(term, is_strict and not is_known), tests)
        if term.method == "source" or term.is_closed or term.up != 0 or term.down != 0:
            return found._replace(models=self._relatives(term, found.steps))
        return found

    def _relatives(self, term: Term, found: set[int]) -> set[int]:
        lineage = self._lineage
        if term.is_closed:
            return reach(reach(found, lineage.children), lineage.parents)
        if term.method == "source":
            readers = found - lineage.checks
            found &= lineage.checks
            if term.down != 0:
                found |= reach(readers, lineage.children, term.down and term.down - 1)
            return found
        up = reach(found, lineage.parents, term.up) if term.up != 0 else found
        return up | reach(found, lineage.children, term.down) if term.down != 0 else up

    def _find(self, term: Term, is_strict: bool) -> set[int]:
        value = term.value.lower()
        if term.method == "path" or (not term.method and "/" in value):
            methods, value = ["path"], posixpath.normpath(value)
        elif term.method == "fqn":
            methods = ["name", "place"]
        else:
            methods = [term.method] if term.method else ["name", "place", "path"]
            # In selectors.yml, leaving out a test must not leave out the model that it gates.
            methods += ["test"] * (is_strict and not term.method)
        is_pattern = any(char in value for char in "*?[")
        found: set[int] = set()
        for method in methods:
            index = self._index(method)
            if not is_pattern or value in index:
                found = set(index.get(value, ()))
            elif method in ("place", "name") or not found:
                found |= {each for key in fnmatch.filter(index, value) for each in index[key]}
            if found and not is_pattern:
                break
        if is_strict and not found:
            hint = did_you_mean(value, [key for method in methods[:2] for key in self._index(method)])
            raise selectors.bad(f"{term.text!r} matches nothing" + (hint and f": {hint}"))
        return found

    def _index(self, method: str) -> Index:
        if method not in self._indexes:
            index = self._indexes[method] = {}
            for position, model in enumerate(self._lineage.models):
                for key in self._keys(method, model):
                    index.setdefault(key.lower(), set()).add(position)
        return self._indexes[method]

    def _keys(self, method: str, model: Model) -> Iterable[str]:
        step = model.step
        is_check = kind_of(step).is_check
        match method:
            case "name":
                return [*_names(model), *(output.name for output in step.outputs)]
            case "place":
                return () if is_check else self._places(model)
            case "path":
                return [model.path, posixpath.basename(model.path), ".", *_paths(posixpath.dirname(model.path))]
            case "test":
                return [test.name for test in step.tests if not test.HasField("unit")]
            case "tag":
                return model.tags
            case "source":
                named = [ref.source for ref in model.source_refs if ref.source]
                plain = [
                    f"{ref.table.schema}.{ref.table.name}"
                    for ref in model.source_refs
                    if ref.table.name and not ref.internal
                ]
                return [key for name in (*named, *plain) for key in (name, name.partition(".")[0])]
            case "resource_type":
                return [kind_of(step).resource_type]
            case "file":
                return [name := posixpath.basename(model.path), posixpath.splitext(name)[0]]
            case "package":
                return [step.package] if step.package else [self._project, "this"]
            case "version":
                return [word(VersionStanding, model.step.version_standing) if model.step.version_standing else "none"]
            case "config.materialized":
                return [word(Materialization, step.materialization)]
            case _ if method == "group" or method.startswith("config."):
                return _settings(model, method.removeprefix("config."))
        return ()

    def _places(self, model: Model) -> Iterator[str]:
        """`marts`, `marts.finance`, `marts.orders` and the like: by folder, and by the schema of its table."""
        runs = _folder_runs(posixpath.dirname(model.path), model.step.package or self._project)
        yield from runs
        yield from (f"{run}.{name}" for run in runs for name in _names(model))
        for output in model.step.outputs:
            yield from (
                output.target.schema,
                f"{output.target.schema}.{output.target.name}",
                f"{output.target.schema}.{output.name}",
            )


def _names(model: Model) -> list[str]:
    """As in dbt, `orders` also means each of its versions, and a package's model of that name."""
    names = [model.name, model.name.removeprefix(f"{model.step.package}.")] if model.step.package else [model.name]
    if model.step.version_standing:
        unversioned, _, version = names[-1].rpartition(".v")
        names += (unversioned, f"{unversioned}_v{version}")
    return names


def _settings(model: Model, name: str) -> list[str]:
    """Returns the values of a setting such as `schema` or `meta.team`, as text."""
    value = json.loads(model.config_json or "{}")
    for key in ("table_name" if name == "alias" else name).split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return [str(each) for each in (value if isinstance(value, list) else [value]) if each is not None]


@functools.lru_cache(maxsize=4096)
def _paths(folder: str) -> list[str]:
    parts = folder.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts) + 1)]


@functools.lru_cache(maxsize=4096)
def _folder_runs(folder: str, project: str) -> set[str]:
    parts = [part for part in folder.split("/") if part][:16]
    runs = {".".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end)}
    # The models' own folder may be several deep, as `src/models` is, so any run may follow the project's name.
    return {project, *runs, *(f"{project}.{run}" for run in runs)}
