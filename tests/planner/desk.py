"""Gives the harness its other name, by which some tests import it."""

from tests.planner.harness import Harness as Desk
from tests.planner.harness import header

__all__ = ["Desk", "header"]
