"""How far raters agree."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Agreement:
    items: int
    """Those with two ratings or more; no other counts."""
    observed: float
    """The chance that two ratings of one item match."""
    alpha: float
    """Krippendorff's alpha for categories: 1 is full agreement, 0 is chance. NaN if only one label occurs."""


def agreement(items: Iterable[Iterable[Hashable]]) -> Agreement:
    """From each item's labels. Any number of raters may have seen an item."""
    tallies = [tally for tally in map(Counter, items) if tally.total() > 1]
    if not tallies:
        return Agreement(0, math.nan, math.nan)
    overall = Counter(label for tally in tallies for label in tally.elements())
    observed = sum(tally.total() * _matching(tally) for tally in tallies) / overall.total()
    chance = _matching(overall)
    return Agreement(len(tallies), observed, (observed - chance) / (1 - chance) if chance < 1 else math.nan)


def _matching(tally: Counter[Hashable]) -> float:
    """The chance that two labels drawn without replacement are the same."""
    return sum(count * (count - 1) for count in tally.values()) / (tally.total() * (tally.total() - 1))
