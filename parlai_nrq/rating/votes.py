"""Gathering raters' files into votes on each item."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import StrPath
from parlai_nrq.rating.formats import FIELDS, Key, KeyItem, Ratings, read_stored

_Label = TypeVar("_Label")


@dataclass
class Votes:
    number: int
    item: KeyItem
    deciding: str
    """The field that holds the item's verdict."""
    answers: dict[str, dict[str, str]] = field(default_factory=dict)
    ruling: str | None = None
    """The referee's answer, which settles a dispute."""

    @property
    def labels(self) -> list[str]:
        """A rater who cannot tell casts no vote."""
        return [
            answer[self.deciding] for answer in self.answers.values() if answer[self.deciding] != "unsure"
        ]

    @property
    def disputed(self) -> bool:
        return len(set(self.labels)) > 1

    @property
    def verdict(self) -> str | None:
        return self.ruling if self.disputed and self.ruling not in (None, "unsure") else majority(self.labels)


def majority(labels: list[_Label]) -> _Label | None:
    return next((label for label, count in Counter(labels).items() if 2 * count > len(labels)), None)


def gather_votes(key: Key, paths: Iterable[StrPath], referee: StrPath | None = None) -> list[Votes]:
    """Of several saves by one rater, the latest answer counts. A half-answered item does not."""
    deciding = FIELDS[key.kind][0].name
    votes = [Votes(number, item, deciding) for number, item in enumerate(key.items, 1)]
    sittings: dict[tuple[str, int], str] = {}
    for path, ratings in sorted(((path, _read(path, key)) for path in paths), key=lambda file: file[1].saved):
        for number, answer in ratings.answers.items():
            if sittings.setdefault((ratings.rater, number), ratings.sitting) != ratings.sitting:
                cause = f"'{ratings.rater}' also rated item {number} in another browser"
                raise InputError(path, None, f"{cause}; rename one 'rater', or drop a file")
            votes[number - 1].answers[ratings.rater] = answer
    if not sittings:
        raise NrqError("nothing to score: the raters' files hold no finished item")
    for number, answer in _read(referee, key).answers.items() if referee else ():
        votes[number - 1].ruling = answer[deciding]
    return votes


def _read(path: StrPath, key: Key) -> Ratings:
    ratings, fields = read_stored(path, Ratings), FIELDS[key.kind]
    if ratings.study != key.study:
        raise InputError(path, None, f"belongs to study {ratings.study}, but the key to study {key.study}")
    for number, answer in ratings.answers.items():
        if not 1 <= number <= len(key.items):
            raise InputError(path, None, f"the study has no item {number}")
        for name, _, options in fields:
            allowed = list(options or map(str, range(1, key.items[number - 1].objects + 1)))
            if name in answer and answer[name] not in allowed:
                raise InputError(path, None, f"item {number}: '{name}' must be one of {', '.join(allowed)}")
    ratings.answers = {
        number: answer
        for number, answer in ratings.answers.items()
        if all(name in answer for name, *_ in fields)
    }
    return ratings
