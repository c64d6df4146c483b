"""A cost for using a word twice in one sentence.

Beam search fills a small model's lists with their own start ("hiking, camping, and camping"). Blocking
n-grams lets that through, as only one or two words recur.
"""

import re
from functools import lru_cache

import torch
from torch import Tensor

from parlai_nrq.generation.backbone import Backbone
from parlai_nrq.generation.forced_question import sentence_ends

# SentencePiece and byte-level BPE mark the start of a word so.
_WORD_START = re.compile(r"[▁Ġ]([A-Za-z]{3,})")
_GRAMMAR = re.compile(
    "the|and|but|not|for|you|your|are|was|were|have|has|had|don|that|they|them|their|she|her|his|our|with"
    "|can|will|would|all|more|some|what|how|when|about|from",
    re.I,
)


@lru_cache(maxsize=1)
def content_words(backbone: Backbone) -> tuple[int, ...]:
    """The tokens that start a word which grammar does not call for again and again."""
    return tuple(
        index
        for piece, index in backbone.tokenizer.get_vocab().items()
        if (word := _WORD_START.fullmatch(piece)) and not _GRAMMAR.fullmatch(word[1])
    )


class Repetition:
    def __init__(self, backbone: Backbone, cost: float, device: torch.device) -> None:
        words, (marks, stops) = content_words(backbone), sentence_ends(backbone)
        self.words = torch.tensor(words, dtype=torch.long, device=device)
        self.ends = torch.tensor(marks + stops, device=device)
        self.cost = cost
        self.costs: Tensor | None = None

    def apply(self, logprobs: Tensor, written: Tensor) -> None:
        """Change `logprobs` [requests, beams, vocabulary], given `written`, whose first token is no word."""
        if self.costs is None:
            self.costs = logprobs.new_zeros(logprobs.size(-1)).index_fill(0, self.words, self.cost)
        tokens = written[..., 1:]
        ends = (tokens[..., None] == self.ends).any(-1)
        in_last_sentence = ends.flip(-1).cumsum(-1).flip(-1) == 0
        logprobs.scatter_add_(2, tokens, -self.costs[tokens] * in_last_sentence)
