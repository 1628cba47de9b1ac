"""This module writes JUnit XML, with a suite for each model that holds its build and its tests."""

from collections.abc import Iterable
from xml.etree import ElementTree as Xml

from lakemill.v1 import runs_pb2 as pb
from lakemill.v1.manifest_pb2 import Diagnostic
from lakemill_cli.text import safe_block
from lakemill_cli.views.runs import own_error, test_problem, why

_STEP_OUTCOMES = {pb.STEP_STATE_FAILED: "failure", pb.STEP_STATE_SKIPPED: "skipped", pb.STEP_STATE_CANCELLED: "skipped"}
_TEST_OUTCOMES = {pb.VERDICT_FAILED: "failure", pb.VERDICT_WARNED: "system-out"}


def render(run: pb.Run, breaking: Iterable[Diagnostic]) -> str:
    root = Xml.Element("testsuites", name=safe_block(run.project))
    for step in run.steps:
        suite = Xml.SubElement(root, "testsuite", name=safe_block(step.model), time=f"{step.seconds:.3f}")
        _add_case(suite, "build", _STEP_OUTCOMES.get(step.state), why(step)).set("time", f"{step.seconds:.3f}")
        for test in step.tests:
            _add_case(suite, test.name, _TEST_OUTCOMES.get(test.verdict), "\n".join(test_problem(test)))
    # What fails the command without failing a step must show too.
    others = [(f"contract of {each.model}", each.message) for each in breaking]
    if error := own_error(run):
        others.append(("run", error))
    if others:
        suite = Xml.SubElement(root, "testsuite", name=safe_block(run.project))
        for name, message in others:
            _add_case(suite, name, "failure", message)
    for group in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            group.set(attribute, str(len(list(group.iter(tag)))))
        group.set("errors", "0")
    Xml.indent(root)
    return Xml.tostring(root, "unicode", xml_declaration=True) + "\n"


def _add_case(suite: Xml.Element, name: str, outcome: str | None, detail: str) -> Xml.Element:
    """XML cannot hold control characters, even escaped."""
    case = Xml.SubElement(suite, "testcase", classname=suite.attrib["name"], name=safe_block(name))
    if outcome:
        element = Xml.SubElement(case, outcome)
        element.text = safe_block(detail)
        if outcome != "system-out":
            element.set("message", element.text.partition("\n")[0])
    return case
