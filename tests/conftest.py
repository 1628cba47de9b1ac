"""Fixtures for every suite. Their modules are imported late, so that a test pays only for those that it uses."""

import contextlib
import gc
import signal

import pytest

pytest.register_assert_rewrite("tests.support")
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The CLI and the planner run in this process too, and as their own processes do it collects garbage seldom.
gc.set_threshold(100_000, 20, 20)


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import private_postgres

    with private_postgres() as server:
        yield server


@pytest.fixture(scope="module")
def stack_env():
    """Override this in a module to give its stack `LAKEMILL_*` or `OTEL_*` settings."""
    return {}


@pytest.fixture(scope="session")
def unused_home():
    """A home with its databases and an empty lake. Starting a copy takes two thirds of the work of a first start."""
    from tests.support.stack import running_stack

    with running_stack() as stack:
        stack.run("query", "select 1")
        stack.down()
        yield stack.home


@pytest.fixture(scope="module")
def stack(unused_home, stack_env):
    from tests.support.stack import running_stack

    with running_stack(unused_home, **stack_env) as stack:
        yield stack


@pytest.fixture
def mill(stack, tmp_path):
    from tests.support.mill import Mill

    with contextlib.closing(Mill(stack, tmp_path)) as mill:
        yield mill
