"""What one conversation has revealed: both speakers' facts, and all that the partner has said."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from filelock import FileLock

from parlai_nrq.chats.text import open_text
from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import StrPath, atomic_write, check_writable
from parlai_nrq.redundancy.text import Statement, statements_in

FORMAT_VERSION = 1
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
        self.turns = 0
        self._facts: dict[tuple[Speaker, tuple[str, ...]], Fact] = {}
        self._said: dict[str, Statement] = {}

    @property
    def facts(self) -> list[Fact]:
        return list(self._facts.values())

    @property
    def statements(self) -> list[Statement]:
        """What the guard checks: the partner's words, each with the question that it answered, and
        the partner's facts whose words are not kept."""
        said = list(self._said.values())
        quoted = {statement.turn for statement in said}
        unquoted = [
            fact for fact in self.facts if fact.speaker == "partner" and quoted.isdisjoint(fact.turns)
        ]
        return said + [Statement(fact.text, "", -1 if fact.turn is None else fact.turn) for fact in unquoted]

    def record(self, speaker: Speaker, text: str, previous: str, facts: Iterable[str]) -> None:
        """Take in one turn, given the other speaker's turn before it."""
        with self._editing():
            if speaker == "partner":
                for statement in statements_in(text, previous, self.turns):
                    self._said.setdefault(str(statement), statement)
            for fact in facts:
                self._keep(Fact(fact, speaker, (self.turns,)))
            self.turns += 1

    def add(self, text: str, speaker: Speaker = "partner") -> None:
        if not gist(text):
            raise NrqError("a fact needs some words")
        with self._editing():
            self._keep(Fact(text.strip(), speaker))

    def forget(self, fact: Fact) -> None:
        """Drop a fact and the words that it came from, so that the bot may ask again."""
        with self._editing():
            turns = self._facts.pop((fact.speaker, gist(fact.text)), fact).turns
            self._said = {key: said for key, said in self._said.items() if said.turn not in turns}

    def _keep(self, fact: Fact) -> None:
        key = fact.speaker, gist(fact.text)
        known = self._facts.get(key)
        self._facts[key] = replace(known, turns=known.turns + fact.turns) if known else fact

    @contextmanager
    def _editing(self) -> Iterator[None]:
        yield


class StoredMemory(Memory):
    """A memory kept in a file that only its owner can read.

    Each change is made under a lock, to what the file holds at that moment, so chats can share a file.
    """

    def __init__(self, path: StrPath) -> None:
        super().__init__()
        self.path = Path(path)
        check_writable(self.path)
        self._lock = FileLock(f"{self.path.resolve()}.lock", mode=0o600)
        self._content = ""
        self._load()

    @contextmanager
    def _editing(self) -> Iterator[None]:
        with self._lock:
            self._load()
            yield
            self._content = json.dumps(
                {
                    "version": FORMAT_VERSION,
                    "turns": self.turns,
                    "facts": [{"text": f.text, "speaker": f.speaker, "turns": f.turns} for f in self.facts],
                    "said": [
                        {"text": s.text, "prompt": s.prompt, "turn": s.turn} for s in self._said.values()
                    ],
                },
                ensure_ascii=False,
            )
            with atomic_write(self.path, private=True) as file:
                file.write(self._content)

    def _load(self) -> None:
        content = ""
        if self.path.exists():
            with open_text(self.path) as file:
                content = file.read().strip()
        if content == self._content:
            return
        try:
            stored = json.loads(content) if content else {"version": 1, "turns": 0, "facts": [], "said": []}
            if stored["version"] > FORMAT_VERSION:
                cause = f"has format version {stored['version']}; upgrade parlai-nrq to open it"
                raise InputError(self.path, None, cause)
            self._facts = {}
            for fact in stored["facts"]:
                self._keep(Fact(fact["text"], fact["speaker"], tuple(fact.get("turns", ()))))
            self._said = {str(said): said for said in (Statement(**said) for said in stored["said"])}
            self.turns = int(stored["turns"])
        except json.JSONDecodeError as error:
            raise InputError(self.path, error.lineno, f"is not a memory file: {error.msg}") from error
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(self.path, None, "is not a memory file") from error
        self._content = content
