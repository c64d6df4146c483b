"""Setting a classifier's threshold for the real job, where a question meets a whole chat, and scoring it."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import ship
from layout import HERE, Run
from pair_data import paper_pairs

from parlai_nrq.chats import Chat, chat_from_messages, read_chats
from parlai_nrq.chats.records import read_records
from parlai_nrq.redundancy.audit import audit_chats
from parlai_nrq.redundancy.guard import Guard, cases_of
from parlai_nrq.redundancy.text import Statement

NEAREST = {"judge": 5, "detector": 4}
_THRESHOLDS = [step / 20 for step in range(6, 20)]
_USUAL_RATE = 0.265
_REPLY_RECALL = 0.9


def _scores(truth: list[bool], flagged: list[bool], false_alarm_weight: float = 1) -> dict[str, float]:
    hits = sum(true and flag for true, flag in zip(truth, flagged, strict=True))
    flags = hits + false_alarm_weight * (sum(flagged) - hits)
    shares = {"precision": flags, "recall": sum(truth), "f1": (flags + sum(truth)) / 2}
    return {name: round(hits / count, 3) if hits else 0.0 for name, count in shares.items()}


def _bb2_chats(run: Run, count: int) -> list[Chat]:
    paper = run.data / "nrq_paper"
    seeds = {record["chat"]: record["seed_turns"] for _, record in read_records(paper / "bb2_facts.jsonl")}
    return [
        replace(next(read_chats([paper / "bb2_chats" / f"bot_{number}.txt"])), seed_turns=seeds[number])
        for number in range(count)
    ]


def calibrate(run: Run, name: str) -> None:
    """Choose the threshold with the best F1 on the model-labelled self-chats of data/calibration.jsonl.

    Their small model is redundant far more often than a real chatbot, which would favour a low threshold. So
    the good questions are weighted up until the rate is the paper's.
    """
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
    weight = (1 / _USUAL_RATE - 1) * sum(truth) / truth.count(False)
    results = {at: _scores(truth, [v.score >= at for v in verdicts], weight) for at in _THRESHOLDS}
    # With so few turns, one threshold's F1 is partly luck. Its neighbours count too.
    threshold = max(results, key=lambda at: fmean(s["f1"] for n, s in results.items() if abs(n - at) < 0.11))
    settings = {"threshold": threshold, "nearest": guard.nearest}
    if name == "detector":  # the one that guards replies
        catching = (at for at, scores in results.items() if scores["recall"] >= _REPLY_RECALL)
        settings["reply_threshold"] = max(catching, default=min(results))
    ship.update(name, settings=settings)
    run.save(f"calibration_{name}", results)


def score(run: Run, name: str) -> None:
    """The figures of the model's card, on data that neither training nor calibration saw."""
    guard, paper = Guard(name), run.data / "nrq_paper"
    pairs = paper_pairs(run, "test")
    probabilities = guard.classifier.probabilities([(pair.ask, Statement(pair.persona)) for pair in pairs])
    right = sum((found >= 0.5) == pair.redundant for found, pair in zip(probabilities, pairs, strict=True))
    scores: dict[str, Any] = {"pair_accuracy_test": round(right / len(pairs), 3)}

    labels = [record for _, record in read_records(paper / "bb2_labels.jsonl") if record["label"] != "unsure"]
    audit = audit_chats(
        _bb2_chats(run, max(label["chat"] for label in labels) + 1), guard, assume_english=True
    )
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


def bb2_rate(run: Run) -> None:
    """The judge's rate on the paper's own self-chats of BlenderBot 2, to which the paper gives 26.5%."""
    audit = audit_chats(_bb2_chats(run, run.scaled(50)), Guard("judge"), assume_english=True)
    run.save("bb2_rate", {"redundant_rate": audit.redundant_rate, "question_rate": audit.question_rate})
