"""The model-written cases and question families in data/."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from layout import HERE

from parlai_nrq.redundancy.text import Ask, Statement, statements_in

# The two indirect facts of the paper's Table 6 test generalisation, so they and their paraphrases stay out.
_RULE, _PET = r"\b(allow|bans?\b|banned|forbid|permit|prohibit|landlord|lease)", r"\b(pet|dog|cat|animal)"
_TABLE_6 = re.compile(rf"high.?school|{_RULE}.*{_PET}|{_PET}.*{_RULE}", re.I)


class Family(NamedTuple):
    name: str
    wordings: list[str]
    direct: list[str]
    indirect: list[str]
    unrelated: list[str]


def is_held_out(fact: str) -> bool:
    return bool(_TABLE_6.search(fact))


def _lines(name: str) -> Iterator[list[str]]:
    for line in (HERE / "data" / name).read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            yield [field.strip() for field in line.split(" | ")]


def _items(field: str) -> list[str]:
    return [] if field == "-" else [item.strip() for item in field.split(" ; ") if not is_held_out(item)]


def families(*more: str) -> list[Family]:
    """Those of families.txt, and of these files."""
    found: dict[str, Family] = {}
    for name, *fields in (line for file in ("families", *more) for line in _lines(f"{file}.txt")):
        for items, field in zip(
            found.setdefault(name, Family(name, [], [], [], []))[1:], fields, strict=True
        ):
            items += _items(field)
    return list(found.values())


def cases(name: str) -> Iterator[tuple[Ask, list[tuple[Statement, bool]]]]:
    """Each question, with earlier turns that do and do not answer it."""
    for _, previous, reply, answers, others in _lines(f"{name}.txt"):
        lead, _, rest = reply.partition("[")
        said = [
            (item.rpartition(" >> "), field is answers)
            for field in (answers, others)
            for item in _items(field)
        ]
        yield (
            Ask(rest.partition("]")[0], lead, "" if previous == "-" else previous),
            [(statements_in(text, prompt)[0], label) for (prompt, _, text), label in said],
        )
