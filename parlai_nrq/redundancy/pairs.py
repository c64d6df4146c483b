"""Question and persona pairs, in the classifier format of Mai and Carson-Berndsen."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from parlai_nrq.chats.records import lower_keys, read_records
from parlai_nrq.chats.text import located
from parlai_nrq.errors import NrqError, check_version
from parlai_nrq.files import StrPath
from parlai_nrq.redundancy.rows import id_of, number_of, required_text, version_of
from parlai_nrq.redundancy.text import Ask, asks_in

FORMAT_VERSION = 1
MARK = "</s></s>"
_LABELS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


@dataclass(frozen=True, slots=True)
class LabelledPair:
    id: str
    ask: Ask
    persona: str
    redundant: bool
    score: float | None = None
    """A teacher's probability, learned in place of the label."""

    def to_record(self) -> dict[str, Any]:
        label = "yes" if self.redundant else "no"
        record = {"id": self.id, "question": marked(self.ask), "persona": self.persona, "label": label}
        score = {} if self.score is None else {"score": round(self.score, 4)}
        return {**record, **score, "version": FORMAT_VERSION}


def marked(ask: Ask) -> str:
    """The previous turn, a newline, and the reply with a mark before its question."""
    previous, lead = (text.replace("\n", " ").replace(MARK, " ") for text in (ask.previous, ask.lead))
    return f"{previous}\n{lead}{MARK}{ask.question}"


def parse_ask(text: str) -> Ask:
    if MARK not in text:
        previous, _, reply = text.strip().rpartition("\n")
        return (asks_in(reply, previous.strip()) or [Ask(reply, "", previous.strip())])[-1]
    before, _, question = text.partition(MARK)
    previous, _, lead = before.rpartition("\n")
    return Ask(question.strip(), lead, previous.strip())


def read_pairs(path: StrPath) -> Iterator[LabelledPair]:
    for line, record in read_records(path):
        with located(path, line):
            pair = _parse_pair(lower_keys(record))
        yield pair


def _parse_pair(record: dict[str, Any]) -> LabelledPair:
    check_version(version_of(record), FORMAT_VERSION)
    question, persona = (required_text(record.get(name), name) for name in ("question", "persona"))
    if not (question and persona):
        raise NrqError(f"'{'persona' if question else 'question'}' is empty")
    label = _LABELS.get(str(record.get("label")).strip().lower().removesuffix(".0"))
    score = number_of(record, "score")
    if label is None:
        raise NrqError(f"'label' must be yes or no, not {record.get('label')!r}")
    if score is not None and not 0 <= score <= 1:
        raise NrqError(f"'score' must be a number from 0 to 1, not {score!r}")
    return LabelledPair(id_of(record, "id", question), parse_ask(question), persona, label, score)
