"""Setting a classifier's threshold for the real job, where a question meets a whole chat, and scoring it."""

from dataclasses import replace
from typing import Any

import ship
from layout import HERE, Run
from pair_data import paper_pairs
from sklearn.metrics import precision_recall_fscore_support

from parlai_nrq.chats import chat_from_messages, read_chats
from parlai_nrq.chats.records import read_records
from parlai_nrq.redundancy.audit import audit_chats
from parlai_nrq.redundancy.guard import Guard, cases_of
from parlai_nrq.redundancy.text import Statement

NEAREST = {"judge": 5, "detector": 4}
_THRESHOLDS = [step / 20 for step in range(8, 20)]


def _scores(truth: list[bool], flagged: list[bool]) -> dict[str, float]:
    precision, recall, f1, _ = precision_recall_fscore_support(
        truth, flagged, average="binary", zero_division=0
    )
    return {"precision": round(precision, 3), "recall": round(recall, 3), "f1": round(f1, 3)}


def calibrate(run: Run, name: str) -> None:
    """Choose the threshold with the best F1 on the model-labelled self-chats of data/calibration.jsonl."""
    openings = {chat.id: chat for chat in run.chats("msc", "valid")}
    records = [record for _, record in read_records(HERE / "data" / "calibration.jsonl")]
    cases, truth = [], []
    for record in records[: run.scaled(len(records))]:
        seed = [turn.text for turn in openings[record["chat"]].turns[: record["seed_turns"]]]
        chat = chat_from_messages(seed + record["continuation"])
        cases += cases_of(chat, record["redundant"] + record["fine"])
        truth += [True] * len(record["redundant"]) + [False] * len(record["fine"])
    guard = Guard(name)
    guard.nearest = NEAREST[name]
    verdicts = guard.judge(cases)
    results = {at: _scores(truth, [verdict.score >= at for verdict in verdicts]) for at in _THRESHOLDS}
    threshold = max(results, key=lambda at: results[at]["f1"])
    ship.update(name, settings={"threshold": threshold, "nearest": guard.nearest})
    run.save(f"calibration_{name}", results)


def score(run: Run, name: str) -> None:
    """The figures of the model's card, on data that neither training nor calibration saw."""
    guard, paper = Guard(name), run.data / "nrq_paper"
    scores: dict[str, Any] = {}
    for split in ("valid", "test"):
        pairs = paper_pairs(run, split)
        probabilities = guard.classifier.probabilities(
            [(pair.ask, Statement(pair.persona)) for pair in pairs]
        )
        right = [
            (probability >= 0.5) == pair.redundant
            for probability, pair in zip(probabilities, pairs, strict=True)
        ]
        scores[f"pair_accuracy_{split}"] = round(sum(right) / len(right), 3)

    labelled = {record["chat"] for _, record in read_records(paper / "bb2_labels.jsonl")}
    seeds = {record["chat"]: record["seed_turns"] for _, record in read_records(paper / "bb2_facts.jsonl")}
    chats = [
        replace(next(read_chats([paper / "bb2_chats" / f"bot_{number}.txt"])), seed_turns=seeds[number])
        for number in range(run.scaled(len(labelled)))
    ]
    audit = audit_chats(chats, guard, assume_english=True)
    labels = [
        r
        for _, r in read_records(paper / "bb2_labels.jsonl")
        if r["label"] != "unsure" and r["chat"] < len(chats)
    ]
    verdicts = [audit.chats[label["chat"]].questions.get(label["turn"]) for label in labels]
    scores["bb2_chats"] = _scores(
        [label["label"] == "redundant" for label in labels], [bool(v and v.redundant) for v in verdicts]
    )

    cases = [record for _, record in read_records(run.data / "cases" / "questions.jsonl")]
    wrong = [
        case["kind"]
        for case in cases
        if guard.check(case["messages"][:-1], case["messages"][-1]["content"]).redundant != case["redundant"]
    ]
    scores["cases_right"] = f"{len(cases) - len(wrong)} of {len(cases)}"
    ship.update(name, scores=scores)
    run.save(f"scores_{name}", scores | {"wrong_kinds": wrong})


def calibrate_and_score(run: Run, name: str) -> None:
    calibrate(run, name)
    score(run, name)
