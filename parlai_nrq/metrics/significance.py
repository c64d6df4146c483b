"""Paired tests: could the difference between two systems on the same items be chance?"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np

from parlai_nrq.metrics.rates import Mean


@dataclass(frozen=True)
class Difference:
    """A second system against a first, with 95% intervals. NaN stands where the data cannot tell."""

    value: float
    """The second's score less the first's."""
    interval: tuple[float, float]
    relative: float
    """`value` over the first's score: -0.76 is a cut of 76%."""
    relative_interval: tuple[float, float]
    p: float


def paired_bootstrap(a: Mean, b: Mean, resamples: int = 10_000, seed: int = 0) -> Difference:
    """Compare two scores of the same chats by drawing whole chats with replacement (Koehn 2004)."""
    chats = len(a.counts)
    if chats != len(b.counts):
        raise ValueError(f"paired scores need the same chats, not {chats} and {len(b.counts)}")
    change = b.value - a.value
    relative = change / a.value if a.value else math.nan
    unknown = (math.nan, math.nan)
    if min(a.chats, b.chats) < 2:
        return Difference(change, unknown, relative, unknown, math.nan)
    statistics = np.array([a.sums, a.counts, b.sums, b.counts], dtype=float)  # [4, chats]
    random = np.random.default_rng(seed)
    totals = np.array(
        [
            statistics @ np.bincount(random.integers(chats, size=chats), minlength=chats)
            for _ in range(resamples)
        ]
    )
    totals = totals[(totals[:, 1] > 0) & (totals[:, 3] > 0)]
    first, second = totals[:, 0] / totals[:, 1], totals[:, 2] / totals[:, 3]
    changes = second - first
    tail = min(int((changes <= 0).sum()), int((changes >= 0).sum()))
    return Difference(
        change,
        _middle(changes),
        relative,
        # Dropping the draws in which the first score is 0 is harmless only while they are rare.
        _middle(changes[first != 0] / first[first != 0]) if (first == 0).mean() < 0.025 else unknown,
        min(1.0, 2 * (tail + 1) / (len(changes) + 1)),
    )


def mcnemar(a_correct: Iterable[bool], b_correct: Iterable[bool]) -> float:
    """The two-sided p-value of McNemar's exact test."""
    split = [bool(a) for a, b in zip(a_correct, b_correct, strict=True) if bool(a) != bool(b)]
    return sign_test(sum(split), len(split) - sum(split))


def sign_test(wins: int, losses: int) -> float:
    """The two-sided p-value of so uneven a split, if each side were as likely to win."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5))) if wins + losses else 1.0


def paired_t_test(a: Iterable[float], b: Iterable[float]) -> float:
    """The two-sided p-value that the pairs differ by nothing on average; NaN with fewer than two."""
    from scipy.special import stdtr

    changes = [second - first for first, second in zip(a, b, strict=True)]
    if len(changes) < 2:
        return math.nan
    if not (error := stdev(changes) / math.sqrt(len(changes))):
        return 0.0 if changes[0] else 1.0
    return 2 * float(stdtr(len(changes) - 1, -abs(fmean(changes)) / error))


def _middle(values: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)
