"""A study's two stored formats: the key, which the organiser keeps, and each rater's saved file."""

from typing import Literal, NamedTuple, TypeVar

from pydantic import AwareDatetime, BaseModel

from parlai_nrq.chats.records import read_records
from parlai_nrq.errors import InputError, check_version
from parlai_nrq.files import StrPath
from parlai_nrq.guesswhat.games import faults_at

Kind = Literal["redundant", "compare", "guesswhat"]


class Field(NamedTuple):
    """One thing that a rater is asked about each item."""

    name: str
    prompt: str
    options: dict[str, str]
    """Each stored answer and its label. Empty where the options are the item's objects."""


def _scale(lowest: str, highest: str) -> dict[str, str]:
    return {"1": lowest, "2": "", "3": "", "4": "", "5": highest}


FIELDS: dict[Kind, tuple[Field, ...]] = {
    "redundant": (
        Field(
            "redundant",
            "Had the partner already answered the marked question?",
            {"yes": "Yes, it is redundant", "no": "No, it is new", "unsure": "Cannot tell"},
        ),
    ),
    "compare": (
        Field(
            "better", "Which reply is better?", {"1": "Reply 1", "2": "Reply 2", "tie": "Equally good or bad"}
        ),
    ),
    "guesswhat": (
        Field("target", "Which object is the dialogue about?", {}),
        Field("confidence", "How confident are you?", _scale("A random guess", "Certain")),
        Field("grammar", "How grammatical are the questions?", _scale("Broken", "Perfect")),
    ),
}


class KeyItem(BaseModel):
    """What the page hides about an item."""

    systems: tuple[str, ...]
    """Who wrote it; for a comparison, who wrote replies 1 and 2."""
    pair: str
    """Shared by the items in which different systems met the same history or game."""
    chat: str
    """The chat or game that it came from. Its items are not independent."""
    text: str
    """A reminder for the organiser."""
    objects: int = 0
    target: str | None = None


class Key(BaseModel):
    version: Literal[1] = 1
    study: str
    kind: Kind
    systems: tuple[str, ...]
    items: tuple[KeyItem, ...]
    """Raters know the first as item 1."""


class Ratings(BaseModel):
    version: Literal[1]
    study: str
    rater: str
    sitting: str
    """Made up once for each rater and browser, to tell a later save from a namesake's."""
    saved: AwareDatetime
    answers: dict[int, dict[str, str]]


_Stored = TypeVar("_Stored", Key, Ratings)


def read_stored(path: StrPath, kind: type[_Stored]) -> _Stored:
    records = list(read_records(path))
    if len(records) != 1:
        raise InputError(path, None, f"should hold one JSON object, not {len(records)}")
    line, record = records[0]
    check_version(record.get("version", 1), 1, path)
    with faults_at(path, line):
        return kind.model_validate(record)
