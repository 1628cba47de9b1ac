"""Behaviour as short stories, in the .txt files beside this one.

`=== a sentence` starts a scenario. Each line at the margin is an action, and the indented lines are its body:

    write PATH          the file's text
    delete PATH
    lake                SQL for a separate DuckDB client
    build ARGS          lines of `MODEL STATE`, each with an optional expectation (see below)
    exit N: COMMAND     words that the output must hold, a line each
    rows QUERY          the rows in any order, with ` | ` between values

An expectation is `: words` that a failed step's error holds, or any other step's reason. It can name another field:

    m built: rows = 2           the rows that it wrote
    m built: note = words       words that one of its notes holds
    m failed: failed = a b      the names of all the tests that failed; `warned` likewise
    m failed: sample = words    words that one of the offending rows holds

`$s` is the project's schema, `$project` its name, and `$run` the id of its latest build.
"""

import re
import shlex
import textwrap
from pathlib import Path
from string import Template

import pytest


def scenarios():
    for path in sorted(Path(__file__).parent.glob("*.txt")):
        text, found = path.read_text(), []
        for match in re.finditer(r"^([^\s#].*)\n((?:(?:    .*)?\n)*)", text, re.MULTILINE):
            if match[1].startswith("=== "):
                found.append((match[1][4:], []))
            else:
                place = f"{path.name}:{text.count(chr(10), 0, match.start()) + 1}"
                found[-1][1].append((place, match[1], textwrap.dedent(match[2]).strip("\n")))
        yield from (pytest.param(actions, id=f"{path.stem}: {title}") for title, actions in found)


@pytest.mark.parametrize("actions", list(scenarios()))
def test_scenario(mill, actions):
    story = Story(mill)
    for place, line, body in actions:
        names = {"s": mill.schema, "project": mill.name, "run": story.run}
        verb, _, argument = Template(line).safe_substitute(names).partition(" ")
        try:
            getattr(story, verb)(argument, Template(body).safe_substitute(names))
        except BaseException as error:
            error.add_note(f"at {place}: {line}")
            raise


def holds(step, field, words):
    match field:
        case None:
            return words in step["error" if step["state"] == "failed" else "reason"]
        case "rows":
            return step.get("rows") == int(words)
        case "note":
            return any(words in note for note in step["notes"])
        case "failed" | "warned":
            return {test["name"] for test in step["tests"] if test["verdict"] == field} == set(words.split())
        case "sample":
            return any(words in row for test in step["tests"] for row in test["samples"])
    raise ValueError(f"a step has no field {field!r}")


class Story:
    def __init__(self, mill):
        self.mill, self.run, self.client = mill, "", None

    def write(self, path, text):
        self.mill.write({path: text + "\n"})

    def delete(self, path, _):
        self.mill.write({path: None})

    def lake(self, _, sql):
        if not self.client:
            self.client = self.mill.lake()
            self.client.execute(f"CREATE SCHEMA IF NOT EXISTS {self.mill.schema}")
        self.client.execute(sql)

    def build(self, arguments, body):
        expected = [re.fullmatch(r"(\S+) (\w+)(?:: (?:(\w+) = )?(.*))?", line).groups() for line in body.splitlines()]
        steps = self.mill.build(*shlex.split(arguments), exit=int(any(state == "failed" for _, state, *_ in expected)))
        self.run = self.mill.last_run["id"]
        for model, state, field, words in expected:
            step = steps[model]
            if step["state"] != state or (words and not holds(step, field, words)):
                pytest.fail(f"expected {model} {state} {field or ''} {words or ''}, but got {step}", pytrace=False)

    def exit(self, argument, body):
        status, _, command = argument.partition(": ")
        result = self.mill.cli(*shlex.split(command), exit=int(status))
        for words in body.splitlines():
            assert words in " ".join((result.stdout + result.stderr).split())

    def rows(self, query, body):
        found = self.mill.query(f"select columns(*)::varchar from ({query})")
        shown = [" | ".join("NULL" if value is None else value for value in row) for row in found]
        assert sorted(shown) == sorted(body.splitlines())
