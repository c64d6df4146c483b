"""Paired tests: could the difference between two systems on the same items be chance?"""

from collections.abc import Iterable


def mcnemar(a_correct: Iterable[bool], b_correct: Iterable[bool]) -> float:
    """The two-sided p-value of McNemar's exact test."""
    from scipy.special import bdtr

    split = [bool(a) for a, b in zip(a_correct, b_correct, strict=True) if bool(a) != bool(b)]
    fewer = min(sum(split), len(split) - sum(split))
    return min(1.0, 2 * float(bdtr(fewer, len(split), 0.5))) if split else 1.0
