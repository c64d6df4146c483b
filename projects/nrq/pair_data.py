"""The classifiers' data: the paper's pairs, model-labelled mined pairs, and model-written cases."""

import random
from collections.abc import Iterator
from dataclasses import replace

import written
from layout import CORPORA, HERE, Run

from parlai_nrq.chats import Chat
from parlai_nrq.chats.records import read_records
from parlai_nrq.files import write_records
from parlai_nrq.redundancy.facts import with_previous
from parlai_nrq.redundancy.mining import ask_of
from parlai_nrq.redundancy.pairs import LabelledPair, read_pairs
from parlai_nrq.redundancy.rows import read_rows
from parlai_nrq.redundancy.splits import assign_splits
from parlai_nrq.redundancy.text import Ask, Statement, statements_in
from parlai_nrq.tasks.nrq.rows import STARTER

PAPER_HELD_OUT = 0.25
MINED_HELD_OUT = 0.06
_PAPER_REPEATS = 4
# Hard cases, doubtful pairs, and pairs of the first round.
_REFINING = {"judge": (2000, 1200, 700), "detector": (5000, 3000, 3000)}
_VALID_STRIDE = 20
_WRITTEN = ("case/", "family/", "starter/")


def paper_pairs(run: Run, split: str) -> list[LabelledPair]:
    pairs = list(read_pairs(run.data / "nrq_paper" / "pairs.dev.jsonl"))
    splits = assign_splits((pair.id for pair in pairs), PAPER_HELD_OUT)
    return [pair for pair in pairs if splits[pair.id] == split]


def _previous(chat: Chat, position: int) -> str:
    return dict(with_previous(chat))[position]


def _statement(chat: Chat, position: int, fact: int | None) -> Statement:
    turn = chat.turns[position]
    if fact is None:
        return statements_in(turn.text, _previous(chat, position))[0]
    return Statement((turn.facts or ())[fact])


def mined_pairs(run: Run, labels: str = "mined_labels") -> tuple[list[LabelledPair], set[str]]:
    """The model-labelled pairs of a file in data/, which points into the corpora, and the held-out chats.

    An id is the chat, the question's place, and whether the evidence is a fact or a turn.
    """
    chats = {chat.id: chat for name in CORPORA for chat in run.chats(name)}
    groups = [group for _, group in read_records(HERE / "data" / f"{labels}.jsonl.gz")]
    splits = assign_splits((group["chat"] for group in groups), MINED_HELD_OUT)
    pairs = []
    for group in groups:
        chat, position, (start, end) = chats[group["chat"]], group["turn"], group["span"]
        text = chat.turns[position].text
        ask = Ask(text[start:end], text[:start], _previous(chat, position))
        for source, at, fact, label in group["evidence"]:
            id = f"{chat.id} {position}:{start} {'turn' if fact is None else 'fact'}"
            pairs.append(LabelledPair(id, ask, str(_statement(chats[source], at, fact)), label >= 0.5, label))
            if label == 1 and fact is not None and (source, at) == (chat.id, position + 1):
                # The answering turn makes asking again redundant. Mining seldom finds such repeats.
                said = statements_in(chat.turns[at].text, text[:end])
                if len(said) == 1 and position % 3 == 0:
                    pairs.append(LabelledPair(id, replace(ask, previous=""), str(said[0]), True))
    held_out = {id for id, split in splits.items() if split == "valid"}
    return list(dict.fromkeys(pairs)), held_out


def chat_of(pair: LabelledPair) -> str:
    return pair.id.partition(" ")[0]


def case_pairs(name: str) -> Iterator[LabelledPair]:
    for number, (ask, said) in enumerate(written.cases(name)):
        yield from (LabelledPair(f"case/{number}", ask, str(statement), label) for statement, label in said)


def written_pairs(small_talk: list[str], rng: random.Random) -> Iterator[LabelledPair]:
    yield from case_pairs("cases")
    for row in read_rows(STARTER / "train.txt"):
        for facts, label in (
            (row.negatives + row.hard_negatives, True),
            (row.hard_positives + row.partner_facts, False),
        ):
            yield from (LabelledPair(row.dialogue, ask_of(row), fact, label) for fact in facts)
    for family in written.families():
        for facts, label in ((family.direct + family.indirect, True), (family.unrelated, False)):
            for fact in facts if label else facts * 2:
                ask = Ask(rng.choice(family.wordings), "", rng.choice(small_talk))
                yield LabelledPair(f"family/{family.name}", ask, fact, label)


def labelled(run: Run) -> None:
    """Everything with a label. Only the paper's pairs are validated and tested on."""
    rng = random.Random(0)
    mined, held_out = mined_pairs(run)
    train = [pair for pair in mined if chat_of(pair) not in held_out]
    train += written_pairs([pair.ask.previous for pair in train], rng)
    train += paper_pairs(run, "train") * _PAPER_REPEATS
    folder = run.out / "pairs"
    write_records(folder / "train.jsonl", (pair.to_record() for pair in train))
    write_records(folder / "mined_valid.jsonl", (p.to_record() for p in mined if chat_of(p) in held_out))
    for split in ("valid", "test"):
        write_records(folder / f"{split}.jsonl", (pair.to_record() for pair in paper_pairs(run, split)))


def _in_any_setting(pair: LabelledPair, rng: random.Random) -> LabelledPair:
    """The same verdict, at times with no turn before the question, or with the statement itself there."""
    said = pair.persona.rpartition(" >> ")[2]
    is_written, draw = pair.id.startswith(_WRITTEN), rng.random()
    stands_alone = len(pair.ask.question.split()) > (3 if is_written else 7)
    if pair.ask.beside(said) != pair.ask or (stands_alone and draw < (0.3 if is_written else 0.12)):
        return replace(pair, ask=replace(pair.ask, previous=""))
    if stands_alone and is_written and draw > 0.88:
        return replace(pair, ask=replace(pair.ask, previous=said))
    return pair


def refining(run: Run, name: str) -> None:
    """A second round for one classifier: the kinds that the first got wrong, pairs that the first judge
    doubted, the paper's validation pairs, and some of the first round so that it is not forgotten."""
    rng = random.Random(0)
    earlier = list(read_pairs(run.out / "pairs" / "train.jsonl"))
    earlier = [pair for pair in earlier if pair.id.startswith(_WRITTEN) or " " in pair.id]
    sources = list(case_pairs("hard_cases")), mined_pairs(run, "doubtful_labels")[0], earlier
    pairs = [
        _in_any_setting(pair, rng)
        for source, count in zip(sources, _REFINING[name], strict=True)
        for pair in rng.sample(source, min(len(source), run.scaled(count)))
    ]
    pairs += paper_pairs(run, "valid") * 2 + paper_pairs(run, "train")[::3]
    folder = run.out / f"refine_{name}"
    write_records(folder / "train.jsonl", (pair.to_record() for pair in pairs))
    held_out = list(read_pairs(run.out / "pairs" / "mined_valid.jsonl"))[::_VALID_STRIDE]
    write_records(folder / "valid.jsonl", (pair.to_record() for pair in held_out))
