"""Defines the one interface through which templates ask about the lake."""

from typing import NamedTuple, Protocol

from lakemill.tables import Table

# Each column's name and type.
Shape = tuple[tuple[str, str], ...]


class ShapeQuestion(NamedTuple):
    """Asks for the columns of a table."""

    table: Table
    # It means the table as its model will build it, and not as the lake has it now.
    is_planned: bool


class Described(NamedTuple):
    """Answers a question about a table that is there."""

    shape: Shape
    is_view: bool


# A rendering holds only for as long as its questions get the same answers.
Answers = dict[ShapeQuestion, Described | None]


class Adapter(Protocol):
    """Answers templates' questions in the second pass, when a node's parents are bound."""

    def describe(self, question: ShapeQuestion) -> Described | None:
        """Returns None if the table is missing, or its columns are not known."""
