"""The pure decisions: whether a step has changed, what runs next, and when a group commits."""

import pytest

from lakemill.tables import Table
from lakemill.v1 import step_pb2
from lakemill.v1.runs_pb2 import RunOptions, StepResult
from lakemill.v1.session_pb2 import LakeObject, LakeState
from lakemill.v1.step_pb2 import Output, Step
from lakemill.v1.workers_pb2 import BuildRecord
from lakemill_common.changes import Action, Cause, decide
from lakemill_runner.coordinator.execution.group import Group, Staged
from lakemill_runner.coordinator.execution.lake_view import LakeView
from lakemill_runner.coordinator.execution.walk import Walk, longest_path_first

NOW = 20


def name(table):
    return Table("s", table).message


def step(model="m", kind="table", reads=("raw",), **fields):
    materialization = step_pb2.Materialization.Value(f"MATERIALIZATION_{kind.upper()}")
    outputs, inputs = [Output(target=name(model))], map(name, reads)
    return Step(model=model, materialization=materialization, hash="h", outputs=outputs, inputs=inputs, **fields)


def lake(record=None, view=None, complete_after=0, **changed):
    """`m` was built in snapshot 11 from what snapshot 10 had, and `v` is a view of `raw`."""
    objects = {"raw": {"created": 1}, "v": {"created": 2, "is_view": True}, "m": {"created": 11}} | changed
    built = {"hash": "h", "read_snapshot": 10, "commit_snapshot": 11, "write_snapshot": 11, "passed_tests": ["t"]}
    records = [BuildRecord(target=name("m"), **built | (record or {}))]
    records.append(BuildRecord(target=name("v"), **{"write_snapshot": 2, "inputs": [name("raw")]} | (view or {})))
    found = [LakeObject(schema="s", name=table, **fields) for table, fields in objects.items() if fields]
    state = LakeState(snapshot=NOW, complete_after=complete_after, objects=found)
    return LakeView(state, {Table.of(record.target): record for record in records})


def decision(planned, seen, **options):
    return decide(planned, seen.records_of(planned), seen, RunOptions(**options))


@pytest.mark.parametrize(
    ("planned", "seen", "cause"),
    [
        (step(), lake(), None),
        (step(), lake(raw={"created": 1, "changes": [10]}), None),
        (step(), lake(raw={"created": 1, "changes": [11]}), None),
        (step(kind="view"), lake(raw={"created": 15}), None),
        (step(reads=["v"]), lake(), None),
        (step("new"), lake(), Cause.FIRST_BUILD),
        (step(), lake({"hash": "other"}), Cause.DEFINITION_CHANGED),
        (step(placed_hash="elsewhere"), lake(), Cause.DEFINITION_CHANGED),
        (step(), lake({"hash": ""}), Cause.ROLLED_BACK),
        (step(), lake(m=None), Cause.DROPPED),
        (step(), lake(m={"created": 12}), Cause.REPLACED),
        (step(), lake(m={"created": 11, "changes": [12]}), Cause.OUTPUT_CHANGED),
        (step(), lake(raw={"created": 12}), Cause.INPUT_CHANGED),
        (step(), lake({"commit_snapshot": 12}, raw={"created": 1, "changes": [11, 12]}), Cause.INPUT_CHANGED),
        (step(reads=["v"]), lake(raw={"created": 1, "changes": [12]}), Cause.INPUT_CHANGED),
        (step(reads=["v"]), lake(view={"volatility": "calls now()"}), Cause.VOLATILE_VIEW),
        (step(reads=["v"]), lake(view={"write_snapshot": 1}), Cause.FOREIGN_VIEW),
        (step(reads=["gone"]), lake(), Cause.UNKNOWN_INPUT),
        (step(volatility="calls now()"), lake(), Cause.VOLATILE),
        (step(), lake(complete_after=11), Cause.EXPIRED),
    ],
)
def test_a_step_is_built_unless_it_is_proven_unchanged(planned, seen, cause):
    action, reason, _ = decision(planned, seen)
    assert (action is Action.SKIP, reason and reason.cause) == (cause is None, cause)


@pytest.mark.parametrize(
    ("seen", "options", "action"),
    [
        (lake(raw={"created": 1, "changes": [12]}), {}, Action.REFRESH),
        (lake(raw={"created": 1, "changes": [12]}), {"force": True}, Action.REBUILD),
        (lake({"hash": "other"}, raw={"created": 1, "changes": [12]}), {}, Action.REBUILD),
        (lake(m={"created": 11, "changes": [12]}), {}, Action.REBUILD),
        (lake(complete_after=11), {}, Action.REBUILD),
    ],
)
def test_a_table_may_be_refreshed_only_when_nothing_but_its_inputs_changed(seen, options, action):
    assert decision(step(), seen, **options).action is action


def test_only_a_full_refresh_rebuilds_a_model_that_holds_history():
    protected = step(kind="incremental", incremental={"keep_history": True})
    assert decision(step(kind="incremental"), lake(), force=True).action is Action.INCREMENT
    assert decision(step(kind="incremental"), lake(), full_refresh=True).action is Action.REBUILD
    assert decision(protected, lake(), full_refresh=True).action is Action.INCREMENT


def test_an_unchanged_step_runs_the_tests_that_are_not_proven():
    tests = [
        {"name": "proven", "hash": "t", "inputs": [name("m")]},
        {"name": "new", "hash": "u", "inputs": [name("m")]},
        {"name": "volatile", "hash": "t", "volatility": "calls now()"},
        {"name": "other input", "hash": "t", "inputs": [name("other")]},
    ]
    action, _, to_run = decision(step(tests=tests), lake(other={"created": 15}))
    assert (action, [test.name for test in to_run]) == (Action.TEST, ["new", "volatile", "other input"])


def graph(units="", **parents):
    return {
        model: Step(model=model, after=after, commit_with="u" * (model in units)) for model, after in parents.items()
    }


def test_a_staged_parent_frees_its_children_only_for_its_own_transaction():
    steps = graph(a="", b="a", c="")
    walk = Walk(list(steps.values()))
    walk.take(steps["a"])
    assert (walk.peek({"a"}).model, walk.peek(()).model) == ("b", "c")
    walk.settle(steps["a"], 7)
    assert (walk.peek(()).model, walk.snapshot_needed(steps["b"])) == ("b", 7)


def test_a_failure_withdraws_the_descendants_and_leaves_the_rest():
    steps = graph(a="", b="a", c="b", d="")
    walk = Walk(list(steps.values()))
    walk.take(steps["a"])
    assert ([each.model for each in walk.fail(steps["a"])], walk.peek(()).model) == (["b", "c"], "d")


def test_a_unit_starts_after_all_its_outside_parents_and_then_runs_in_one_transaction():
    steps = graph("az", a="", p="", q="", z="ap")
    walk = Walk(list(steps.values()))
    assert walk.peek(()).model == "p"
    walk.take(steps["p"])
    walk.settle(steps["p"], 3)
    walk.take(steps["a"])
    assert (walk.must_not_commit({"a"}), walk.peek({"a"}).model, walk.peek(()).model) == (True, "z", "q")
    walk.take(steps["z"])
    assert not walk.must_not_commit({"a", "z"})


def test_the_longest_path_goes_first_and_parents_still_lead():
    seconds = {"quick": 2, "a": 1, "b": 5}
    steps = list(graph(quick="", a="", b="a").values())
    assert [each.model for each in longest_path_first(steps, lambda each: seconds[each.model])] == ["a", "b", "quick"]


@pytest.mark.parametrize(
    ("group_has", "next_has", "is_due"),
    [
        ({}, {}, False),
        ({}, {"seconds_last_time": 1}, False),
        ({}, {"seconds_last_time": 6}, True),
        ({"is_shared": True}, {"seconds_last_time": 1}, True),
        ({}, {"is_old": True}, True),
        ({}, {"snapshot_needed": NOW + 1}, True),
        ({}, {"step": step("raw")}, True),
        ({}, {"step": step("n", commit_with="n")}, True),
        ({"replaying": {"m", "n"}}, {}, False),
        ({"replaying": {"m"}}, {}, True),
        ({"metadata_bytes": 2_000_000}, {}, True),
    ],
)
def test_when_a_group_commits(group_has, next_has, is_due):
    size = group_has.pop("metadata_bytes", 1000)
    group = Group(lake(), **group_has)
    group.lake.history(Table("s", "raw"))
    group.add(Staged(step(), StepResult(), wrote=True, needs_commit=True, metadata_bytes=size))
    usual = {"step": step("n"), "snapshot_needed": NOW, "seconds_last_time": 0, "is_old": False}
    assert group.must_commit_before(**usual | next_has) is is_due
