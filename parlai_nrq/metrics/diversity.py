"""Lexical diversity (Su et al. 2022), as in section 5.3 of Mai and Carson-Berndsen."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from parlai_nrq.metrics.rates import signature

_ORDERS = (2, 3, 4)
_WORD = re.compile(r"[\w']+")


@dataclass(frozen=True)
class Diversity:
    """It falls as a corpus grows, so compare only corpora of one size. For that reason it has no interval:
    a resample repeats texts, which is the very thing measured."""

    distinct: tuple[float, ...]
    """Distinct n-grams over all n-grams, for n of 2, 3 and 4; NaN where no text is that long."""
    signature: str

    @property
    def value(self) -> float:
        return math.prod(self.distinct)

    def __str__(self) -> str:
        return "n/a" if math.isnan(self.value) else f"{self.value:.3f}"


def diversity(texts: Iterable[str]) -> Diversity:
    """Over lower-cased words, without punctuation. The paper's figure is of the generated questions alone."""
    corpus = [_WORD.findall(text.lower().replace("’", "'")) for text in texts]
    distinct = []
    for n in _ORDERS:
        grams = [tuple(words[start : start + n]) for words in corpus for start in range(len(words) - n + 1)]
        distinct.append(len(set(grams)) / len(grams) if grams else math.nan)
    return Diversity(tuple(distinct), signature(ngrams="2-4", case="lower", texts=len(corpus)))
