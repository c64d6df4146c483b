"""The two things that the classifier compares: a question in its setting, and something said earlier."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from parlai_nrq.chats import find_questions

# Enough for "it" and "How about you?" to find their meaning. Each further word costs time in every check.
_PREVIOUS_WORDS = 22
_LEAD_WORDS = 22
_QUESTION_WORDS = 48
_PROMPT_WORDS = 20
_STATEMENT_WORDS = 60
# A reply this short ("Me too.") leans on the turn before it, even if that asked nothing.
_LEANING_WORDS = 6
# `Guard.check` is handed the whole chat again at every turn.
_REMEMBERED_TURNS = 20_000

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n+")


def last_words(text: str, count: int) -> str:
    return " ".join(text.rsplit(maxsplit=count)[-count:])


@dataclass(frozen=True, slots=True)
class Ask:
    """A question, the words of its reply that lead up to it, and the turn before that reply."""

    question: str
    lead: str = ""
    previous: str = ""

    def beside(self, said: str) -> "Ask":
        """The question as it is read beside a statement. The last turn is read once, as the statement:
        in training data, what stands on both sides is nearly always a premise, not an answer."""
        return replace(self, previous="") if said in " ".join(self.previous.split()) else self

    def __str__(self) -> str:
        reply = f"{last_words(self.lead, _LEAD_WORDS)} [{last_words(self.question, _QUESTION_WORDS)}]"
        return f"{last_words(self.previous, _PREVIOUS_WORDS)} >> {reply.lstrip()}".lstrip()


@dataclass(frozen=True, slots=True)
class Statement:
    """Something that a speaker said, or a fact about them. `prompt` is what it replied to."""

    text: str
    prompt: str = ""
    turn: int = -1

    def __str__(self) -> str:
        return f"{self.prompt} >> {self.text}" if self.prompt else self.text


def asks_in(reply: str, previous: str = "") -> list[Ask]:
    return [Ask(question.text, reply[: question.start], previous) for question in find_questions(reply)]


def prompt_of(text: str, previous: str) -> str:
    """The part of the turn `previous` that `text` may need in order to be understood."""
    if questions := find_questions(previous):
        return last_words(previous[: questions[-1].end], _PROMPT_WORDS)
    return last_words(previous, _PROMPT_WORDS) if len(text.split()) <= _LEANING_WORDS else ""


def pieces_of(text: str) -> list[str]:
    """All of a turn, in runs of whole sentences short enough for a small model to read."""
    pieces: list[list[str]] = []
    for sentence in _SENTENCE_BREAK.split(text):
        words = sentence.split()
        for start in range(0, len(words), _STATEMENT_WORDS):
            run = words[start : start + _STATEMENT_WORDS]
            if pieces and len(pieces[-1]) + len(run) <= _STATEMENT_WORDS:
                pieces[-1] += run
            else:
                pieces.append(run)
    return [" ".join(piece) for piece in pieces]


@lru_cache(maxsize=_REMEMBERED_TURNS)
def statements_in(text: str, previous: str = "", turn: int = -1) -> tuple[Statement, ...]:
    """A turn as statements. `previous` is the other speaker's turn before it."""
    prompt = prompt_of(text, previous)
    return tuple(Statement(piece, "" if at else prompt, turn) for at, piece in enumerate(pieces_of(text)))
