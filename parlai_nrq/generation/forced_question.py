"""Makes a reply ask something.

A reply that would end without a question gets the likeliest question word in place of its end token. That
sentence then takes a question mark wherever it would have stopped. A reply that is about to run out of
tokens is made to do both in time.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.backbone import Backbone
from parlai_nrq.generation.options import BANNED
from parlai_nrq.generation.selection import Choice

QUESTION_WORDS = ("What", "How", "When", "Where", "Why", "Who", "Which")
SHORTEST_QUESTION = 3  # Tokens before the mark.
LAST_CALL = 12  # The question starts when only so many tokens are left.
NOT_STARTED = -1


class SentenceEnds(NamedTuple):
    marks: tuple[int, ...]  # Every token that holds a question mark.
    stops: tuple[int, ...]  # Full stops, exclamation marks and the end token.


@dataclass(frozen=True)
class QuestionTokens:
    words: tuple[int, ...]
    plain_marks: tuple[int, ...]  # Tokens that hold a question mark and nothing else.
    ends: SentenceEnds


@lru_cache(maxsize=1)
def sentence_ends(backbone: Backbone) -> SentenceEnds:
    texts = {
        index: backbone.decode([index])
        for piece, index in backbone.tokenizer.get_vocab().items()
        if any(mark in piece for mark in "?.!")
    }
    stops = sorted(index for index, text in texts.items() if text and not text.strip(".!"))
    marks = sorted(index for index, text in texts.items() if "?" in text)
    return SentenceEnds(tuple(marks), (*stops, backbone.end_id))


@lru_cache(maxsize=1)
def question_tokens(backbone: Backbone) -> QuestionTokens:
    """Read the tokens off the backbone's tokenizer."""
    lead = len(backbone.encode("Yes."))
    spellings = [
        backbone.encode(f"Yes. {form}")[lead:] for word in QUESTION_WORDS for form in (word, word.lower())
    ]
    words = {ids[0] for ids in spellings if len(ids) == 1 and backbone.decode(ids).title() in QUESTION_WORDS}
    ends = sentence_ends(backbone)
    plain_marks = tuple(index for index in ends.marks if backbone.decode([index]) == "?")
    if not words or not plain_marks:
        raise NrqError("Cannot force a question: the tokenizer has no English question word or no '?'.")
    return QuestionTokens(tuple(sorted(words)), plain_marks, ends)


class QuestionForcer:
    """Follows each hypothesis, [requests, hypotheses], until it has asked."""

    def __init__(self, tokens: QuestionTokens, end_id: int, max_length: int, like: Tensor) -> None:
        self.words, self.plain_marks, self.marks, self.stops = (
            torch.tensor(ids, device=like.device) for ids in (tokens.words, tokens.plain_marks, *tokens.ends)
        )
        self.end_id, self.max_length = end_id, max_length
        self.asked = torch.zeros_like(like, dtype=torch.bool)
        self.started = torch.full_like(like, NOT_STARTED, dtype=torch.long)  # The question word's step.
        self.offered = self.started  # The word that stands in for the end token at this step.

    def apply(self, logprobs: Tensor, step: int) -> None:
        left = self.max_length - 1 - step  # The last step belongs to the end token.
        waiting = (~self.asked & (self.started == NOT_STARTED))[..., None]
        asking = ~self.asked[..., None] & ~waiting
        too_soon = asking & (step - self.started < SHORTEST_QUESTION)[..., None]
        word_logprob, word = _best(logprobs, self.words)
        mark_logprob, mark = _best(logprobs, self.plain_marks)
        stop_logprob, _ = _best(logprobs, self.stops)
        end_logprob = logprobs[..., self.end_id, None].clone()

        # A banned word or mark stays banned, unless time is up.
        replaces_end = waiting & (end_logprob > word_logprob) & (word_logprob > BANNED / 2)
        replaces_stop = asking & (stop_logprob > mark_logprob) & (mark_logprob > BANNED / 2)
        logprobs.scatter_(2, word, torch.where(replaces_end, end_logprob, word_logprob))
        logprobs.scatter_(2, mark, torch.where(replaces_stop, stop_logprob, mark_logprob))
        logprobs[..., self.end_id].masked_fill_(~self.asked, BANNED)
        logprobs[..., self.stops] += asking * BANNED
        logprobs[..., self.marks] += too_soon * BANNED
        if left == 1:
            _force(logprobs, ~self.asked[..., None], mark)
        elif left <= LAST_CALL:
            _force(logprobs, waiting, word)
            replaces_end = waiting
        self.offered = torch.where(replaces_end, word, -1)[..., 0]

    def follow(self, choice: Choice, step: int) -> None:
        asked, started, offered = (
            state if choice.parents is None else state.gather(1, choice.parents)
            for state in (self.asked, self.started, self.offered)
        )
        self.asked = asked | (choice.tokens[..., None] == self.marks).any(-1)
        self.started = started.masked_fill(choice.tokens == offered, step)

    def keep(self, requests: Tensor) -> None:
        self.asked, self.started = self.asked[requests], self.started[requests]


def _best(logprobs: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    values, index = logprobs[..., tokens].max(-1, keepdim=True)
    return values, tokens[index]


def _force(logprobs: Tensor, where: Tensor, token: Tensor) -> None:
    logprobs.masked_fill_(where, BANNED)
    logprobs.scatter_(2, token, logprobs.gather(2, token).masked_fill(where, 0))
