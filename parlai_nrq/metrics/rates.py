"""Rates and means, kept as a sum and a count for each chat so that intervals and paired tests come free."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

_Z = 1.959963984540054  # the normal distribution's 97.5th percentile


@dataclass(frozen=True)
class Mean:
    """The mean of values that come in chats. A chat's turns are alike, so the chat is the unit sampled."""

    sums: tuple[float, ...]
    counts: tuple[int, ...]
    signature: str = ""
    """What a score must share with another to be compared with it."""

    @classmethod
    def of(cls, chats: Iterable[Iterable[float]], signature: str = "") -> Self:
        """From each chat's values. Chats without any keep their place, so that two systems stay paired."""
        values = [list(chat) for chat in chats]
        return cls(tuple(map(sum, values)), tuple(map(len, values)), signature)

    @property
    def count(self) -> int:
        return sum(self.counts)

    @property
    def chats(self) -> int:
        """How many chats have a value."""
        return sum(map(bool, self.counts))

    @property
    def value(self) -> float:
        """NaN where there is nothing to average."""
        return sum(self.sums) / self.count if self.count else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        """95%, from the spread between chats; unbounded with fewer than two."""
        if self.chats < 2:
            return -math.inf, math.inf
        margin = self._t() * math.sqrt(self._variance())
        return self.value - margin, self.value + margin

    def _variance(self) -> float:
        """The cluster-robust variance of a ratio of sums."""
        value, chats = self.value, self.chats
        spread = sum(
            (total - value * count) ** 2 for total, count in zip(self.sums, self.counts, strict=True)
        )
        return chats / (chats - 1) * spread / self.count**2

    def _t(self) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(self.chats - 1, 0.975))

    def __str__(self) -> str:
        return f"{self.value:.3f}" if self.count else "n/a"


class Rate(Mean):
    """The share of turns that are hits: `Rate.of([[True, False], [False]])`."""

    @property
    def hits(self) -> int:
        return round(sum(self.sums))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, at the number of independent turns that the chats are worth.

        One chat shows nothing of how chats differ, so its interval takes turns as independent and
        speaks for that chat alone.
        """
        if not self.count:
            return 0.0, 1.0
        rate, worth = self.value, float(self.count)
        if self.chats > 1:
            if variance := self._variance():
                worth = min(worth, rate * (1 - rate) / variance)
            worth *= (_Z / self._t()) ** 2  # that variance is itself a guess when chats are few
        pull = _Z**2 / worth
        centre = (rate + pull / 2) / (1 + pull)
        margin = math.sqrt(pull * (rate * (1 - rate) + pull / 4)) / (1 + pull)
        return (centre - margin if rate > 0 else 0.0), (centre + margin if rate < 1 else 1.0)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.1%} (95% interval {low:.1%} to {high:.1%})" if self.count else "n/a"


def signature(**settings: object) -> str:
    """`signature(unit="turn", chats=50)` is "unit:turn|chats:50"."""
    return "|".join(f"{name}:{value}" for name, value in settings.items())
