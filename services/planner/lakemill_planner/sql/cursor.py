"""Reads a statement token by token. DuckDB gives a syntax tree only for queries."""

import itertools
import re

from lakemill.tables import fold
from lakemill_planner.problems import ProjectError
from lakemill_planner.sql.text import Token, tokens

_WORD = re.compile(r"[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*")
_QUOTED = re.compile(r""""(?:[^"]|"")*+"|'(?:[^']|'')*+'""")
_NUMBER = re.compile(r"-?[\d.]+")
_DEPTH = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


class Cursor:
    """Stands at one token of a text, and moves on as its parts are taken."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.at = text, tokens(text), 0

    @property
    def word(self) -> str:
        """The token at hand, as `Token.word` has it. It is empty at the end."""
        return self.word_at(self.at)

    @property
    def position(self) -> int:
        return self.start_of(self.at)

    @property
    def rest(self) -> str:
        return self.text[self.position :]

    def word_at(self, index: int) -> str:
        return self.tokens[index].word if 0 <= index < len(self.tokens) else ""

    def start_of(self, index: int) -> int:
        return self.tokens[index].start if index < len(self.tokens) else len(self.text)

    def name_at(self, index: int) -> str:
        """Returns the word, the quoted name or the string that stands there, without its quotes."""
        start = self.start_of(index)
        if quoted := _QUOTED.match(self.text, start):
            return quoted[0][1:-1].replace(quoted[0][0] * 2, quoted[0][0])
        return word[0] if (word := _WORD.match(self.text, start)) else ""

    def take(self, *phrases: str) -> str:
        """Moves past the first of these phrases that comes next, and returns it."""
        for phrase in phrases:
            words = phrase.split()
            if [token.word for token in self.tokens[self.at : self.at + len(words)]] == words:
                self.at += len(words)
                return phrase
        return ""

    def expect(self, *phrases: str) -> str:
        if not (phrase := self.take(*phrases)):
            raise self.unexpected(" or ".join(phrases).upper())
        return phrase

    def expect_end(self) -> None:
        if self.word:
            raise self.unexpected("the end of the statement")

    def name(self) -> tuple[str, ...]:
        """Takes a dotted name."""
        parts: list[str] = []
        while not parts or self.take("."):
            if not (part := self.name_at(self.at)):
                raise self.unexpected("a name")
            parts.append(part)
            self.at += 1
        return tuple(parts)

    def value(self) -> str:
        """Takes a string, a word or a number, which must end the statement."""
        if number := _NUMBER.match(self.rest):
            self.at += 1 + number[0].startswith("-")
        elif self.word in ("'", '"') or self.name_at(self.at):
            self.at += 1
        else:
            raise self.unexpected("a plain value")
        self.expect_end()
        return number[0] if number else self.name_at(self.at - 1)

    def until(self, *words: str) -> str:
        """Takes the text up to the first of these words that is outside all brackets, or up to a closing bracket."""
        start, depth = self.position, 0
        while self.word and (depth or self.word not in words) and (depth := depth + _DEPTH.get(self.word, 0)) >= 0:
            self.at += 1
        return self.text[start : self.position]

    def items(self) -> list[str]:
        """Takes a list in parentheses."""
        self.expect("(")
        found: list[str] = []
        while self.word != ")" and (not found or self.take(",")):
            found.append(self.until(","))
        self.expect(")")
        return found

    def called(self) -> list[str]:
        """Returns the names that stand before a parenthesis anywhere in the text."""
        return [fold(self.name_at(index - 1)) for index, token in enumerate(self.tokens) if token.word == "(" and index]

    def unexpected(self, wanted: str) -> ProjectError:
        found = repr(self.rest.split()[0][:40]) if self.word else "the end"
        return ProjectError("syntax_error", f"expected {wanted}, and found {found}", "correct the SQL")


def split(script: str) -> list[str]:
    """Returns the statements of a script, without the comments before them."""
    found = [*tokens(script), Token(len(script), ";")]
    starts = [after.start for before, after in itertools.pairwise([Token(0, ";"), *found]) if before.word == ";"]
    ends = [token.start for token in found if token.word == ";"]
    return [script[start:end].rstrip() for start, end in zip(starts, ends, strict=True) if start < end]
