"""A study's findings as plain data: the JSON file, from which the tables and the figure are drawn."""

import math
from collections.abc import Callable
from typing import Any

from parlai_nrq.comparison.grading import Graded
from parlai_nrq.comparison.study import COMMONEST, PROBES, Findings, Outcome
from parlai_nrq.metrics.rates import Mean, Rate
from parlai_nrq.metrics.significance import paired_bootstrap

VERSION = 1
_LENGTH_STEP, _MAX_LENGTHS = 5, 12
Data = dict[str, Any]


def summarise(findings: Findings, settings: Data) -> Data:
    """docs/compare.md describes the result. None stands where the data cannot tell."""
    baseline = findings.outcomes[0]
    assert baseline.free is not None
    lengths = _lengths(baseline.free)
    summary = {
        "version": VERSION,
        "settings": settings | {"signature": baseline.asked.audit.signature},
        "systems": [_system(outcome, baseline, lengths) for outcome in findings.outcomes],
        "context_lengths": [
            {"tokens": tokens, **_scores(graded, baseline.free, lengths)}
            for tokens, graded in findings.by_context.items()
        ],
        "redundant_questions": baseline.asked.audit.offenders(COMMONEST),
        "training_questions": findings.training_questions,
    }
    return dict(_finite(summary))


def _lengths(graded: Graded) -> list[int]:
    first = min(min(replies) for replies in graded.replies if replies)
    last = max(len(each.chat.turns) for each in graded.audit.chats)
    step = _LENGTH_STEP * math.ceil((last - first) / (_LENGTH_STEP * _MAX_LENGTHS))
    return sorted(range(last, first, -step))


def _system(outcome: Outcome, baseline: Outcome, lengths: list[int]) -> Data:
    system: Data = {
        "name": outcome.name,
        "flags": outcome.flags,
        "regenerated": _scores(outcome.asked, baseline.asked, lengths),
        "free": outcome.free and baseline.free and _scores(outcome.free, baseline.free, lengths),
        "probes": [],
    }
    for at, name in enumerate(("pos_ppl", "neg_ppl")):
        before = baseline.losses[at] if baseline.losses and outcome is not baseline else None
        system[name] = _perplexity(outcome.losses[at], before) if outcome.losses else None
    values = iter(outcome.probes)
    for question, facts in PROBES.items() if outcome.probes else ():
        found = {fact: next(values) for fact in facts}
        system["probes"] += (
            {"question": question, "fact": fact, "ppl": value, "ratio": value / found[facts[0]]}
            for fact, value in found.items()
        )
    return system


def _scores(graded: Graded, baseline: Graded, lengths: list[int]) -> Data:
    def against(score: Callable[[Graded], Mean]) -> Data:
        return _score(score(graded), None if graded is baseline else score(baseline))

    curve = []
    for length, redundant in graded.audit.rate_by_length(lengths):
        asking = Rate(redundant.counts, tuple(sum(at < length for at in said) for said in graded.replies))
        curve.append({"turns": length, "redundant_rate": _score(redundant), "question_rate": _score(asking)})
    return {
        "redundant_rate": against(lambda each: each.audit.redundancy),
        "question_rate": against(lambda each: each.audit.asking),
        "coherence": against(lambda each: each.coherence),
        "diversity": graded.diversity.value,
        "by_length": curve,
    }


def _score(mean: Mean, baseline: Mean | None = None) -> Data:
    score: Data = {"value": mean.value, "interval": mean.interval, "count": mean.count}
    if baseline is not None:
        change = paired_bootstrap(baseline, mean)
        score |= {
            "difference": change.value,
            "difference_interval": change.interval,
            "ratio": 1 + change.relative,
            "ratio_interval": [1 + end for end in change.relative_interval],
            "p": change.p,
        }
    return score


def _perplexity(loss: Mean, baseline: Mean | None) -> Data:
    score: Data = {"value": math.exp(loss.value), "count": loss.count}
    if baseline is not None:
        change = paired_bootstrap(baseline, loss)
        interval = [math.exp(end) for end in change.interval]
        score |= {"ratio": math.exp(change.value), "ratio_interval": interval, "p": change.p}
    return score


def _finite(data: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(data, dict):
        return {name: _finite(value) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
