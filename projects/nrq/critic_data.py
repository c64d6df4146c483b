"""The critic's rows: the mined ones, and every labelled pair under its question."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import written
from layout import Run
from pair_data import case_pairs, mined_pairs

from parlai_nrq.files import write_records
from parlai_nrq.redundancy.pairs import LabelledPair
from parlai_nrq.redundancy.rows import Row, read_rows
from parlai_nrq.redundancy.text import Ask

_FAMILY_REPEATS = 4
# These are the nearest to what the chat model asks and hears.
_CHATBOT_REPEATS = 4


def _row(ask: Ask, answers: Iterable[str], others: Iterable[str]) -> Row:
    lead = f"{ask.lead.strip()} ".lstrip()
    return Row(
        "critic",
        "",
        lead + ask.question,
        span=(len(lead), len(lead) + len(ask.question)),
        negatives=tuple(answers),
        hard_positives=tuple(others),
    )


def _grouped(pairs: Iterable[LabelledPair]) -> Iterator[Row]:
    said: dict[Ask, dict[str, bool]] = defaultdict(dict)
    for pair in pairs:
        said[pair.ask][pair.persona] = pair.redundant
    for ask, labels in said.items():
        yield _row(ask, (s for s in labels if labels[s]), (s for s in labels if not labels[s]))


def _without_held_out(row: Row) -> Row:
    """On both sides: met only as non-answers, those facts would be learned never to answer anything."""
    fields = ("negatives", "hard_negatives", "hard_positives", "partner_facts")
    kept: dict[str, Any] = {
        name: tuple(filterfalse(written.is_held_out, getattr(row, name))) for name in fields
    }
    return replace(row, **kept, neutral=None if written.is_held_out(row.neutral or "") else row.neutral)


def rows(run: Run, name: str, mined: str, *more_families: str) -> None:
    rng, folder = random.Random(0), run.out / "rows"
    pairs = [pair for labels in ("mined_labels", "doubtful_labels") for pair in mined_pairs(run, labels)[0]]
    found = [*read_rows(folder / mined / "train.txt")]
    found += _grouped([*pairs, *case_pairs("cases"), *case_pairs("hard_cases")])
    for family in written.families(*more_families):
        answers = family.direct + family.indirect
        for wording in family.wordings * _FAMILY_REPEATS:
            found.append(_row(Ask(wording), rng.sample(answers, len(answers)), family.unrelated))
    chatbot = [
        *_grouped(mined_pairs(run, "critic_labels")[0]),
        *read_rows(folder / "self_play" / "train.txt"),
    ]
    found += chatbot * _CHATBOT_REPEATS
    write_records(folder / name / "train.txt", (_without_held_out(row).to_record() for row in found))
