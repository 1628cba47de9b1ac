"""Renders a template for a plan, and finds out whether it has to be deferred to the run.

To let a run render a template, give `planned` a recipe for it, and keep the result in a `Statement`.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from lakemill_planner.config.project import Project
from lakemill_planner.memo import digest
from lakemill_planner.problems import Report
from lakemill_planner.render.adapter import Answers
from lakemill_planner.render.inquiry import READS_THE_RUN, Inquiry, Sketch, Trial, Unanswered
from lakemill_planner.render.renderer import SECRET_PREFIX, Renderer, Rendering

# Renders one template from its start, and tells its faults to the report. It outlives the plan that made it, so it
# must use no other renderer than the one that it is given.
Recipe = Callable[[Renderer, Report], Rendering]

_WORD = re.compile(r"\w+")
_GRAPH = re.compile(r"\bgraph\s*[.[|]|\bmodel\W+(get\W+)?(depends_on|refs|sources|raw_code)\b")
_DESCRIBES_ITSELF = re.compile(r"\bmodel\W+(get\W+)?(columns|description)\b")
_ENV_VAR = re.compile(r"""\benv_var\s*\(\s*['"](\w+)['"]""")
_VAR = re.compile(r"""\bvar\s*\(\s*(?:['"]([^'"]+)['"]\s*[,)])?""")


class Planned(NamedTuple):
    """Holds what a plan can tell of a template."""

    recipe: Recipe
    rendering: Rendering
    answers: Answers
    # Why the run has to render it. The fields below count only if there is a cause.
    cause: str = ""
    # Covers all in the project that the template may read.
    hash: str = ""
    # The rendering had `execute` false, so its text tells at most which tables the SQL reads.
    is_sketch: bool = False
    # The first query that it runs.
    question: str = ""


def planned(recipe: Recipe, renderer: Renderer, report: Report, arguments: Callable[[], object] = str) -> Planned:
    """`arguments` gives whatever else decides what the recipe makes, for the hash of a deferred template."""
    trial = Trial(renderer.adapter)
    try:
        rendering, texts, is_sketch = follow(recipe, renderer, report, trial), trial.texts, False
    except Unanswered:
        rendering, is_sketch = follow(recipe, renderer, report, sketch := Sketch()), True
        texts = trial.texts | sketch.texts
    if not trial.cause and trial.asks_if_refreshing and _differs_on_refresh(recipe, renderer, rendering):
        trial.cause = READS_THE_RUN
    if not trial.cause:
        return Planned(recipe, rendering, trial.answers)
    # The rendering stopped short, so what the rest needs is told from the words of all that it may call.
    text = _reachable_text(texts, renderer, repr(arguments()))
    rendering.asks_if_incremental |= "is_incremental" in text
    report.uncacheable |= bool(_GRAPH.search(text))
    report.reads_target |= "target" in text
    env = {name for name in _ENV_VAR.findall(text) if not name.startswith(SECRET_PREFIX)}
    report.wanted_env |= env - renderer.project.env.keys() - renderer.project.unset_env
    fingerprint = _fingerprint(text, env, rendering, renderer)
    return Planned(recipe, rendering, trial.answers, trial.cause, fingerprint, is_sketch, trial.question)


def follow(recipe: Recipe, renderer: Renderer, report: Report, inquiry: Inquiry) -> Rendering:
    """Raises Unanswered if the inquiry does."""
    outer, renderer.inquiry = renderer.inquiry, inquiry
    try:
        return recipe(renderer, report)
    finally:
        renderer.inquiry = outer


def _differs_on_refresh(recipe: Recipe, renderer: Renderer, usual: Rendering) -> bool:
    try:
        refresh = follow(recipe, renderer, Report(), trial := Trial(renderer.adapter, refreshing=True))
    except Unanswered:
        return True
    usual.report.include_needs(refresh.report)
    return bool(trial.cause) or refresh.failed or refresh.sql.split() != usual.sql.split()


def _reachable_text(texts: Iterable[str], renderer: Renderer, arguments: str) -> str:
    """Joins the texts with those of the macros and variables that they name, directly or not."""
    found, waiting = set[str](), [*texts, arguments]
    while waiting:
        if (text := waiting.pop()) not in found:
            found.add(text)
            words = set(_WORD.findall(text))
            waiting += (each for word in words for each in renderer.macro_texts.get(word, ()))
            waiting += (f"{name}={renderer.vars[name]!r}" for name in _variables(text, renderer.vars))
    # A macro's text starts with a comment that puts it on its line, and moving it changes nothing.
    return "\0".join(sorted(re.sub(r"^\{#\n*#\}", "", each) for each in found))


def _variables(text: str, known: Iterable[str]) -> Iterable[str]:
    """A name that is computed may be any."""
    names = set(_VAR.findall(text))
    return known if "" in names else names.intersection(known)


def _fingerprint(text: str, env: set[str], rendering: Rendering, renderer: Renderer) -> str:
    project, words = renderer.project, set(_WORD.findall(text))
    settings = {key: value for key, value in rendering.settings.items() if key != "description"}
    columns = [(each.name, each.type, each.description, each.labels) for each in rendering.columns]
    parts = {
        "this": (rendering.this, rendering.incremental),
        "env_var": sorted((name, project.env.get(name)) for name in env),
        "ref": sorted(map(repr, rendering.refs.values())),
        "source": sorted(map(repr, rendering.sources.values())),
        "config": sorted((key, repr(value)) for key, value in settings.items() if key in words),
        "model": (columns, rendering.settings) if _DESCRIBES_ITSELF.search(text) else "",
        "target": _target_parts(text, project),
        "graph": renderer.files_hash() if _GRAPH.search(text) else "",
    }
    return digest(text, repr(parts))


def _target_parts(text: str, project: Project) -> list[tuple[str, object]]:
    """The number of threads, say, counts only for a template that reads it."""
    read = set(re.findall(r"""\btarget(?:\.get\(|\.|\[)['"]?(\w+)""", text))
    return sorted((key, value) for key, value in project.target.items() if key in read)
