"""What a study found."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from itertools import combinations
from statistics import fmean
from typing import Any

from parlai_nrq.metrics.agreement import agreement
from parlai_nrq.metrics.rates import Mean, Rate
from parlai_nrq.metrics.significance import mcnemar, paired_t_test, sign_test
from parlai_nrq.rating.formats import Key
from parlai_nrq.rating.votes import Votes, majority

Scores = dict[str, Any]
_SCALES = ("confidence", "grammar")


def score_study(key: Key, votes: list[Votes]) -> Scores:
    """Plain data, as docs/rating.md describes. What the ratings cannot tell is None."""
    rated = [item for item in votes if item.answers]
    by_system = {system: [item for item in rated if system in item.item.systems] for system in key.systems}
    measure = {"redundant": _redundancy, "compare": _wins, "guesswhat": _guessing}[key.kind]
    systems, tests = measure(by_system)
    scores = {
        "version": 1,
        "kind": key.kind,
        "items": len(votes),
        "rated": len(rated),
        "undecided": sum(item.verdict is None for item in rated),
        "raters": sorted({rater for item in rated for rater in item.answers}),
        "systems": systems,
        "tests": tests,
        "agreement": asdict(agreement(item.labels for item in rated)),
        "disputed": [
            {
                "item": item.number,
                "text": item.item.text,
                "answers": {rater: answer[item.deciding] for rater, answer in item.answers.items()},
                "verdict": item.verdict,
            }
            for item in rated
            if item.disputed
        ],
    }
    return _without_nan(scores)


def _redundancy(by_system: Mapping[str, list[Votes]]) -> tuple[Scores, list[Scores]]:
    def redundant(item: Votes) -> bool | None:
        return None if item.verdict is None else item.verdict == "yes"

    systems = {
        system: {"redundant_rate": _estimate(Rate, items, redundant)} for system, items in by_system.items()
    }
    return systems, _paired_tests(by_system, "redundant_rate", "McNemar", mcnemar, redundant)


def _wins(by_system: Mapping[str, list[Votes]]) -> tuple[Scores, list[Scores]]:
    def winner(item: Votes) -> str | None:
        return item.item.systems[int(item.verdict) - 1] if item.verdict in ("1", "2") else None

    def win_rate(system: str) -> Scores:
        return _estimate(Rate, items, lambda item: None if winner(item) is None else winner(item) == system)

    items = next(iter(by_system.values()))
    wins = [sum(winner(item) == system for item in items) for system in by_system]
    ties = sum(item.verdict == "tie" for item in items)
    systems = {
        system: {"win_rate": win_rate(system), "wins": won, "ties": ties}
        for system, won in zip(by_system, wins, strict=True)
    }
    # With one winner in each pair, McNemar's test is the sign test.
    test = {"systems": list(by_system), "measure": "win_rate", "test": "McNemar", "pairs": sum(wins)}
    return systems, [{**test, "p": sign_test(*wins)}] if sum(wins) else []


def _guessing(by_system: Mapping[str, list[Votes]]) -> tuple[Scores, list[Scores]]:
    def right(item: Votes) -> list[bool]:
        return [label == item.item.target for label in item.labels]

    def mean_of(scale: str) -> Callable[[Votes], float]:
        return lambda item: fmean(int(answer[scale]) for answer in item.answers.values())

    systems = {
        system: {"accuracy": _estimate(Rate, items, lambda item: fmean(right(item)))}
        | {scale: _estimate(Mean, items, mean_of(scale)) for scale in _SCALES}
        for system, items in by_system.items()
    }
    tests = _paired_tests(by_system, "accuracy", "McNemar", mcnemar, lambda item: majority(right(item)))
    for scale in _SCALES:
        tests += _paired_tests(by_system, scale, "paired t", paired_t_test, mean_of(scale))
    return systems, tests


def _estimate(kind: type[Mean], items: Iterable[Votes], value_of: Callable[[Votes], float | None]) -> Scores:
    chats: dict[str, list[float]] = {}
    for item in items:
        if (value := value_of(item)) is not None:
            chats.setdefault(item.item.chat, []).append(value)
    mean = kind.of(chats.values())
    return {"value": mean.value, "interval": list(mean.interval), "items": mean.count}


def _paired_tests(
    by_system: Mapping[str, list[Votes]],
    measure: str,
    name: str,
    test: Callable[[list[Any], list[Any]], float],
    value_of: Callable[[Votes], float | None],
) -> list[Scores]:
    """The test for each two systems, on the histories or games for which both have a value."""
    values = {
        system: {item.item.pair: value for item in items if (value := value_of(item)) is not None}
        for system, items in by_system.items()
    }
    tests = []
    for a, b in combinations(values, 2):
        if pairs := [pair for pair in values[a] if pair in values[b]]:
            p = test([values[a][pair] for pair in pairs], [values[b][pair] for pair in pairs])
            tests.append({"systems": [a, b], "measure": measure, "test": name, "pairs": len(pairs), "p": p})
    return tests


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_nan(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
