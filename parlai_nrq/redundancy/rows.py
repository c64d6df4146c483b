"""NRQ rows, in the release format of Mai and Carson-Berndsen."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from parlai_nrq.chats import find_questions, limits
from parlai_nrq.chats.messages import sentences_of
from parlai_nrq.chats.records import describe, lower_keys, read_records
from parlai_nrq.chats.text import clean, located
from parlai_nrq.errors import InputError, NrqError, check_version
from parlai_nrq.files import StrPath

FORMAT_VERSION = 1
SPLITS = ("train", "valid", "test")
_SUFFIXES = (".txt", ".jsonl", ".json", ".txt.gz", ".jsonl.gz", ".json.gz")
Span = tuple[int, int]
# A dialogue's rows repeat its facts, and so can share one cleaned copy of each.
_shared_fact = lru_cache(maxsize=1 << 16)(clean)


@dataclass(frozen=True, slots=True)
class Row:
    dialogue: str
    text: str
    """The turns before the reply, one a line; the last is the partner's."""
    reply: str
    partner_facts: tuple[str, ...] = ()
    own_facts: tuple[str, ...] = ()
    span: Span | None = None
    """Where the question lies in the reply, in characters."""
    negatives: tuple[str, ...] = ()
    """Facts that would make the question redundant."""
    hard_negatives: tuple[str, ...] = ()
    hard_positives: tuple[str, ...] = ()
    neutral: str | None = None
    """A fact that does not answer the question. It stands in the negative's place in the positive input."""
    redundant: bool = False
    """The question is redundant as the row stands, as when a model asked it. It is only ever penalised."""

    def to_record(self) -> dict[str, Any]:
        record: dict[str, Any] = {
            "text": self.text,
            "labels": self.reply,
            "initial_data_id": self.dialogue,
            "part_persona": self.partner_facts,
            "self_persona": self.own_facts,
            "part_persona_negative": self.negatives,
        }
        if self.span:
            record["negative_question"] = {"question": self.reply[slice(*self.span)], "start": self.span[0]}
        optional = {
            "hard_negatives": self.hard_negatives,
            "hard_positives": self.hard_positives,
            "part_persona_neutral": self.neutral,
            "redundant": self.redundant,
        }
        return (
            record | {name: value for name, value in optional.items() if value} | {"version": FORMAT_VERSION}
        )


def split_file(data: StrPath, split: str) -> Path | None:
    """The file of a split in the folder `data`."""
    folder = Path(data)
    if not folder.is_dir():
        raise InputError(data, None, "is not a folder" if folder.exists() else "no such folder")
    files = {path.name.lower(): path for path in folder.iterdir()}
    return next((files[split + suffix] for suffix in _SUFFIXES if split + suffix in files), None)


def read_rows(path: StrPath) -> Iterator[Row]:
    name = Path(path).name
    for line, record in read_records(path):
        with located(path, line):
            row = parse_row(lower_keys(record), f"{name}:{line}")
        yield row


def parse_row(record: dict[str, Any], default_id: str) -> Row:
    def facts(name: str) -> tuple[str, ...]:
        value = record.get(name)
        if isinstance(value, list):
            with suppress(TypeError, AttributeError):  # sentences_of words the error
                return tuple(filter(None, map(_shared_fact, value)))
        return () if value is None else sentences_of(value, name)

    check_version(version_of(record), FORMAT_VERSION)
    reply = record.get("labels")
    if isinstance(reply, list) and len(reply) == 1:
        reply = reply[0]
    reply = required_text(reply, "labels")
    if not reply:
        raise NrqError("'labels' is empty")
    negatives, redundant = facts("part_persona_negative"), record.get("redundant") or False
    if not isinstance(redundant, bool):
        raise NrqError(f"'redundant' must be true or false, not {describe(redundant)}")
    span = _span_of(record.get("negative_question"), reply)
    return Row(
        id_of(record, "initial_data_id", default_id),
        required_text(record.get("text"), "text"),
        reply,
        facts("part_persona"),
        facts("self_persona"),
        span,
        negatives if span else (),
        facts("hard_negatives"),
        facts("hard_positives"),
        next(iter(facts("part_persona_neutral")), None),
        redundant and span is not None,
    )


def version_of(record: dict[str, Any]) -> int:
    return int(number_of(record, "version") or 1)


def number_of(record: dict[str, Any], name: str) -> float | None:
    """An optional number, which a spreadsheet or data frame may have turned into "3" or 3.0."""
    if (value := record.get(name)) in (None, ""):
        return None
    with suppress(ValueError):
        if math.isfinite(number := float(str(value))):
            return number
    raise NrqError(f"'{name}' must be a number, not {value!r}")


def id_of(record: dict[str, Any], name: str, default: str) -> str:
    return default if record.get(name) in (None, "") else str(record[name]).strip()


def required_text(value: Any, name: str) -> str:
    if value is None:
        raise NrqError(f"the row has no '{name}'")
    if not isinstance(value, str):
        raise NrqError(f"'{name}' must be text, not {describe(value)}")
    if len(value) > limits.MAX_TURN_CHARS:
        raise NrqError(f"'{name}' may hold {limits.MAX_TURN_CHARS:,} characters at most")
    # Line breaks alone need no cleaning, which would take half of the time to read a dataset.
    return value.strip() if value.replace("\n", "").isprintable() else clean(value)


def _span_of(named: Any, reply: str) -> Span | None:
    fields = lower_keys(named) if isinstance(named, dict) else {"question": named}
    question, start = fields.get("question"), number_of(fields, "start")
    if not question:
        questions = find_questions(reply)
        return (questions[-1].start, questions[-1].end) if questions else None
    question = required_text(question, "negative_question")
    if start is not None and start >= 0 and reply.startswith(question, int(start)):
        return int(start), int(start) + len(question)
    return locate(question, reply)


def locate(question: str, reply: str) -> Span:
    """Where a question lies in a reply. The authors' differs from the reply in case, spaces and marks."""
    question = question.strip()
    if (start := reply.rfind(question)) >= 0:
        return start, start + len(question)
    letters = [(at, small) for at, char in enumerate(reply) for small in char.lower() if small.isalnum()]
    wanted = "".join(char for char in question.lower() if char.isalnum())
    first = "".join(char for _, char in letters).rfind(wanted)
    if first < 0 or not wanted:
        raise NrqError(f"the question {question!r} is not a part of the reply")
    start, end = letters[first][0], letters[first + len(wanted) - 1][0] + 1
    return start, end + len(reply[end : len(reply) - len(reply[end:].lstrip(" ?!"))].rstrip())
