"""What one conversation has revealed: both speakers' facts, and all that the partner has said."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from parlai_nrq.chats.text import clean
from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy.text import Statement, statements_in

Speaker = Literal["partner", "self"]

_SAME_WORDS = {"m": "am", "ve": "have", "t": "not", "don": "do", "love": "like", "enjoy": "like"}
_EMPTY_WORDS = frozenset(["a", "an", "the", "really", "very", "also", "too", "just", "got", "currently"])


@dataclass(frozen=True, slots=True)
class Fact:
    text: str
    speaker: Speaker
    turns: tuple[int, ...] = ()
    """The turns that said it; none if the user added it."""

    @property
    def turn(self) -> int | None:
        return self.turns[0] if self.turns else None


@lru_cache(maxsize=65536)
def gist(text: str) -> tuple[str, ...]:
    """Equal for near-duplicates. Embeddings would also merge "two cats" with "no cats"."""
    words = re.findall(r"\w+|[+#]", text.casefold())
    return tuple(_SAME_WORDS.get(word, word) for word in words if word not in _EMPTY_WORDS)


class Memory:
    def __init__(self) -> None:
        self._unquoted: list[Statement]
        self._restore(0, (), ())

    @property
    def facts(self) -> list[Fact]:
        return list(self._facts.values())

    def texts(self, speaker: Speaker) -> Iterable[str]:
        """One speaker's facts, oldest first."""
        return self._texts[speaker].keys()

    @property
    def statements(self) -> list[Statement]:
        """What the guard checks: the partner's facts whose words are not kept, and then the partner's
        words, each with the question that it answered."""
        return [*self._unquoted, *self._said.values()]

    def record(self, speaker: Speaker, text: str, previous: str, facts: Iterable[str]) -> None:
        """Take in one turn, given the other speaker's turn before it."""
        with self.editing():
            kept = {self._keep(Fact(fact, speaker, (self.turns,))).text for fact in facts if gist(fact)}
            if speaker == "partner":
                for statement in statements_in(text, previous, self.turns):
                    self._said.setdefault(str(statement), statement)
                self._unquoted = [fact for fact in self._unquoted if fact.text not in kept]
            self.turns += 1

    def add(self, text: str, speaker: Speaker = "partner") -> None:
        if not gist(text):
            raise NrqError("a fact needs some words")
        with self.editing():
            self._restore(self.turns, [*self.facts, Fact(clean(text), speaker)], self._said.values())

    def forget(self, fact: Fact) -> None:
        """Drop a fact and the words that it came from, so that the bot may ask again."""
        with self.editing():
            turns = self._facts.pop((fact.speaker, gist(fact.text)), fact).turns
            self._restore(self.turns, self.facts, [s for s in self._said.values() if s.turn not in turns])

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Changes made inside count as one, which a stored memory saves once."""
        yield

    def _keep(self, fact: Fact) -> Fact:
        key = fact.speaker, gist(fact.text)
        if known := self._facts.get(key):
            fact = replace(known, turns=tuple(dict.fromkeys(known.turns + fact.turns)))
        self._facts[key] = fact
        self._texts[fact.speaker][fact.text] = None
        return fact

    def _restore(self, turns: int, facts: Iterable[Fact], said: Iterable[Statement]) -> None:
        self.turns = turns
        self._said = {str(statement): statement for statement in said}
        self._facts: dict[tuple[Speaker, tuple[str, ...]], Fact] = {}
        self._texts: dict[Speaker, dict[str, None]] = {"partner": {}, "self": {}}
        for fact in facts:
            self._keep(fact)
        quoted = {statement.turn for statement in self._said.values()}
        self._unquoted = [
            Statement(fact.text, "", -1 if fact.turn is None else fact.turn)
            for fact in self.facts
            if fact.speaker == "partner" and quoted.isdisjoint(fact.turns)
        ]
