"""The critic's rows: the mined ones, and every labelled pair under its question."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator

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
        negatives=tuple(answer for answer in answers if not written.is_held_out(answer)),
        hard_positives=tuple(others),
    )


def _grouped(pairs: Iterable[LabelledPair]) -> Iterator[Row]:
    said: dict[Ask, dict[str, bool]] = defaultdict(dict)
    for pair in pairs:
        said[pair.ask][pair.persona] = pair.redundant
    for ask, labels in said.items():
        yield _row(ask, (s for s in labels if labels[s]), (s for s in labels if not labels[s]))


def rows(run: Run) -> None:
    rng, folder = random.Random(0), run.out / "rows"
    pairs = [pair for name in ("mined_labels", "doubtful_labels") for pair in mined_pairs(run, name)[0]]
    found = [*read_rows(folder / "all" / "train.txt")]
    found += _grouped([*pairs, *case_pairs("cases"), *case_pairs("hard_cases")])
    for family in written.families():
        answers = family.direct + family.indirect
        for wording in family.wordings * _FAMILY_REPEATS:
            found.append(_row(Ask(wording), rng.sample(answers, len(answers)), family.unrelated))
    chatbot = [
        *_grouped(mined_pairs(run, "critic_labels")[0]),
        *read_rows(folder / "self_play" / "train.txt"),
    ]
    found += chatbot * _CHATBOT_REPEATS
    write_records(folder / "critic" / "train.txt", (row.to_record() for row in found))
