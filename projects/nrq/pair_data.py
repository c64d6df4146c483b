"""The classifiers' data: labelled pairs, and a larger pool that the judge scores for the detector."""

import random
import shutil
from collections.abc import Iterator
from dataclasses import replace

import torch
import written
from layout import CORPORA, HERE, Run

from parlai_nrq.chats import Chat, read_chats
from parlai_nrq.chats.records import read_records
from parlai_nrq.files import write_records
from parlai_nrq.redundancy.facts import with_previous
from parlai_nrq.redundancy.guard import Guard
from parlai_nrq.redundancy.mining import ask_of
from parlai_nrq.redundancy.pairs import LabelledPair, read_pairs
from parlai_nrq.redundancy.rows import read_rows
from parlai_nrq.redundancy.splits import assign_splits
from parlai_nrq.redundancy.text import Ask, Statement, asks_in, statements_in
from parlai_nrq.tasks.nrq.rows import STARTER

PAPER_HELD_OUT = 0.25
MINED_HELD_OUT = 0.06
_PAPER_REPEATS = 4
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


def written_pairs(small_talk: list[str], rng: random.Random) -> Iterator[LabelledPair]:
    for number, (ask, said) in enumerate(written.cases()):
        yield from (LabelledPair(f"case/{number}", ask, str(statement), label) for statement, label in said)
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


def _in_other_settings(pairs: list[LabelledPair], rng: random.Random) -> Iterator[LabelledPair]:
    """The same verdicts with no turn before the question, or with the statement itself there."""
    for pair in pairs:
        said = pair.persona.rpartition(" >> ")[2]
        is_written, draw = pair.id.startswith(_WRITTEN), rng.random()
        stands_alone = len(pair.ask.question.split()) > (3 if is_written else 7)
        if pair.ask.beside(said) != pair.ask or (stands_alone and draw < (0.3 if is_written else 0.12)):
            yield replace(pair, ask=replace(pair.ask, previous=""))
        elif stands_alone and is_written and draw > 0.88:
            yield replace(pair, ask=replace(pair.ask, previous=said))


def doubtful(run: Run) -> None:
    """A second round: pairs that the first judge doubted, other settings, and some of the first round."""
    first, folder = run.out / "pairs", run.out / "doubtful"
    earlier, pairs = list(read_pairs(first / "train.jsonl")), mined_pairs(run, "doubtful_labels")[0]
    paper = paper_pairs(run, "train")
    paper_ids = {pair.id for pair in paper}
    pairs += list(_in_other_settings([p for p in earlier + pairs if p.id not in paper_ids], random.Random(0)))
    write_records(run.out / "distilled" / "doubtful.part", (pair.to_record() for pair in pairs * 2))
    pairs += paper * _PAPER_REPEATS + earlier[::4]
    write_records(folder / "train.jsonl", (pair.to_record() for pair in pairs))
    for split in ("valid", "test"):
        shutil.copy(first / f"{split}.jsonl", folder)


def distilled(run: Run, name: str) -> None:
    """Pairs as the guard meets them in one corpus: each question with what the search finds for it."""
    rng, judge = random.Random(0), Guard("judge")
    held_out = {chat_of(pair) for pair in read_pairs(run.out / "pairs" / "mined_valid.jsonl")}
    chats = [chat for chat in read_chats([run.annotated(name)]) if chat.id not in held_out]
    rng.shuffle(chats)
    asks: list[tuple[Ask, range, str, list[str]]] = []
    texts: list[str] = []
    speakers: list[str] = []
    for chat in chats:
        if len(asks) >= run.scaled(14_000 if name == "msc" else 4_000):
            break
        first, found = len(texts), []
        for position, previous in with_previous(chat):
            turn = chat.turns[position]
            said = [*map(str, statements_in(turn.text, previous)), *(turn.facts or ())]
            texts += said
            speakers += [turn.speaker] * len(said)
            answers = [
                fact for later in chat.turns[position + 1 : position + 2] for fact in later.facts or ()
            ]
            found += [(ask, turn.speaker, answers[:2]) for ask in asks_in(turn.text, previous)]
        asks += [(ask, range(first, len(texts)), speaker, answers) for ask, speaker, answers in found]
    device = judge.classifier.device
    pool, questions = judge.embed(texts).to(device), judge.embed([str(ask) for ask, *_ in asks]).to(device)
    pairs = []
    for start in range(0, len(asks), 1024):
        similarity = questions[start : start + 1024] @ pool.T
        anywhere = similarity.topk(min(64, len(texts))).indices.tolist()
        for row, near, (ask, own, speaker, answers) in zip(
            similarity.cpu(), anywhere, asks[start:], strict=False
        ):
            ranked = (own[at] for at in row[own.start : own.stop].argsort(descending=True).tolist())
            partner = [at for at in ranked if speakers[at] != speaker][:6]
            picks = rng.sample(partner, min(4, len(partner))) + rng.sample(near, 3)
            pairs += [
                (ask, Statement(text)) for text in dict.fromkeys([*answers, *(texts[at] for at in picks)])
            ]
    _write_scored(run, name, judge, pairs)


def distilled_written(run: Run) -> None:
    """The written questions, each with what the search finds among all the written statements."""
    rng, judge = random.Random(0), Guard("judge")
    pairs = [p for p in read_pairs(run.out / "pairs" / "train.jsonl") if p.id.startswith(_WRITTEN)]
    pairs = pairs[:: round(1 / run.scale) or 1]
    asks, texts = list(dict.fromkeys(p.ask for p in pairs)), list(dict.fromkeys(p.persona for p in pairs))
    nearest = torch.topk(judge.embed([str(ask) for ask in asks]) @ judge.embed(texts).T, 24).indices.tolist()
    picks = [
        (ask, Statement(texts[at]))
        for ask, near in zip(asks, nearest, strict=True)
        for at in rng.sample(near, 4)
    ]
    _write_scored(run, "written", judge, picks)


def distilled_families(run: Run) -> None:
    """The commonest questions against a wide reach of facts and short turns, for indirect answers."""
    rng, judge = random.Random(0), Guard("judge")
    turns = [turn for chat in read_chats([run.annotated("msc")]) for turn in chat.turns]
    short = [turn.text for turn in turns if len(turn.text.split()) <= 20]
    texts = list(dict.fromkeys([*short, *(fact for turn in turns for fact in turn.facts or ())]))
    families = written.families()
    asks = [
        Ask(wording, "", rng.choice(short) if rng.random() < 0.7 else "")
        for rank, family in enumerate(families[: run.scaled(len(families))])
        for wording in family.wordings * (12 if rank < 25 else 2)  # the file starts with the commonest
    ]
    similarity = judge.embed([str(ask) for ask in asks]) @ judge.embed(texts).T
    nearest = similarity.topk(min(1500, len(texts))).indices.tolist()
    picks = [
        (ask, Statement(texts[at]))
        for ask, near in zip(asks, nearest, strict=True)
        for at in rng.sample(near[:300], 8) + rng.sample(near, 12)
    ]
    _write_scored(run, "families", judge, picks)


def _write_scored(run: Run, name: str, judge: Guard, pairs: list[tuple[Ask, Statement]]) -> None:
    scored = zip(pairs, judge.classifier.probabilities(pairs), strict=True)
    records = (
        LabelledPair(name, ask, said.text, score >= 0.5, score).to_record() for (ask, said), score in scored
    )
    write_records(run.out / "distilled" / f"{name}.part", records)


def gather_distilled(run: Run) -> None:
    parts = [*sorted((run.out / "distilled").glob("*.part")), run.out / "pairs" / "train.jsonl"]
    (run.out / "distilled" / "train.jsonl").write_bytes(b"".join(part.read_bytes() for part in parts))
    for split in ("valid", "test"):
        shutil.copy(run.out / "pairs" / f"{split}.jsonl", run.out / "distilled")
