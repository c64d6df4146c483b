"""The chat models' data: every corpus with facts, and the rows mined from it."""

import random
from dataclasses import replace

import written
from layout import BASELINE, CORPORA, Run, parlai

from parlai_nrq.files import atomic_write, write_records
from parlai_nrq.redundancy.dataset import chat_record
from parlai_nrq.redundancy.embedder import Embedder
from parlai_nrq.redundancy.facts import FactExtractor
from parlai_nrq.redundancy.mining import ask_of
from parlai_nrq.redundancy.rows import Row, read_rows
from parlai_nrq.tasks.nrq.rows import STARTER

_SELF_PLAY_CHATS, _SELF_PLAY_TURNS = 48, 16
_SAME_QUESTION = 0.85


def annotate(run: Run, name: str) -> None:
    chats = run.chats(name)
    chats = chats[: run.scaled(len(chats))]
    write_records(run.annotated(name), map(chat_record, FactExtractor().annotate(chats)))


def mine(run: Run, name: str) -> None:
    pool = run.out / "rows" / f"{name}.pool.txt"
    with atomic_write(pool) as file:
        facts = [fact for f in written.families() for fact in f.direct + f.indirect + f.unrelated]
        file.write("\n".join(facts[: run.scaled(len(facts))]))
    parlai(
        f"nrq_build --nrq-chats {run.annotated(name)} --out {run.out / 'rows' / name} --split train "
        f"--screen none --fact-pool {pool}"
    )


def mine_msc(run: Run, name: str, split: str, judge: str = "", stride: int = 1) -> None:
    """Rows from one split of MSC, whose facts people wrote."""
    chats, log = run.chats("msc", split)[::stride], run.out / "chats" / f"{name}.{split}.jsonl"
    write_records(log, map(chat_record, chats[: run.scaled(len(chats))]))
    out = run.out / "rows" / name
    parlai(f"nrq_build --nrq-chats {log} --out {out} --split {split} --siblings 2 {judge}")


def gather_rows(run: Run) -> None:
    """All the training rows. Those that ask a common question get a twin whose answers are indirect."""
    rng = random.Random(0)
    rows = [row for name in CORPORA for row in read_rows(run.out / "rows" / name / "train.txt")]
    families, embed = written.families(), Embedder()
    wordings = [(wording, family) for family in families for wording in family.wordings]
    nearest = (embed([ask_of(row).question for row in rows]) @ embed([w for w, _ in wordings]).T).max(1)
    for row, similarity, at in zip(
        list(rows), nearest.values.tolist(), nearest.indices.tolist(), strict=True
    ):
        if similarity >= _SAME_QUESTION:
            family = wordings[at][1]
            first, *others = rng.sample(family.indirect, min(4, len(family.indirect)))
            near_misses = rng.sample(family.unrelated, min(4, len(family.unrelated)))
            rows.append(
                replace(
                    row, negatives=(first,), hard_negatives=tuple(others), hard_positives=tuple(near_misses)
                )
            )
    rows += read_rows(STARTER / "train.txt")
    rows = without_held_out(rows)
    short = [
        r for r in rows if r.negatives and len(r.reply.split()) <= 13 and len(ask_of(r).question.split()) > 3
    ]
    # MSC's rows count twice: they have the long memories, in which a false alarm is likeliest.
    medium = [r for r in rows if r.negatives and len(r.reply.split()) <= 22]
    medium += [r for r in medium if r.dialogue.startswith("msc/")]
    for name, chosen in (("all", rows), ("short", short), ("medium", medium)):
        write_records(run.out / "rows" / name / "train.txt", (row.to_record() for row in chosen))


def without_held_out(rows: list[Row]) -> list[Row]:
    def clean(facts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(fact for fact in facts if not written.is_held_out(fact))

    rows = [
        replace(row, negatives=clean(row.negatives), hard_negatives=clean(row.hard_negatives)) for row in rows
    ]
    return [
        row
        for row in rows
        if not (row.redundant and any(map(written.is_held_out, (*row.partner_facts, row.text))))
    ]


def self_play(run: Run) -> None:
    """Mine what the baseline adds to chats of msc.train. The detector marks, as the judge grades."""
    rng, folder = random.Random(0), run.out / "rows" / "self_play"
    chats = rng.sample(run.chats("msc"), run.scaled(_SELF_PLAY_CHATS))
    openings = (replace(chat, turns=chat.turns[: rng.randint(2, 16)]) for chat in chats)
    write_records(folder / "seeds.jsonl", map(chat_record, openings))
    parlai(
        f"self_chat -mf {BASELINE} --nrq-seeds {folder / 'seeds.jsonl'} "
        f"--nrq-turns {_SELF_PLAY_TURNS} --text-truncate 128 --max-facts 48 --guard false "
        f"--selfchat-judge false --display-examples false --outfile {folder / 'self_chats'}"
    )
    parlai(
        f"nrq_build --nrq-chats {folder / 'self_chats.jsonl'} --out {folder} --split train --self-play true "
        f"--judge detector --screen none --siblings 0"
    )
    rows = without_held_out(list(read_rows(folder / "train.txt")))
    write_records(folder / "train.txt", (row.to_record() for row in rows))
