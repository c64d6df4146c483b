"""A small network beside the generator, which reads a reply token by token against what the partner has told.

A generator's attention is trained to copy from its facts, and a small one is slow to learn the opposite use
of them. The critic compares the reply with each fact directly, over the generator's own word embeddings.
It never runs the generator, so it learns from hundreds of rows a second on a CPU.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from parlai_nrq.generation.layout import joined, upload

Told = Sequence[Sequence[int]]
"""The tokens of each thing that the partner has told."""

NAME = "critic"
NEVER = -30.0
"""The doubt beside an empty place."""
_WORD, _STATE, _MEANING, _SPELLING, _MIX = 128, 192, 256, 96, 32
_MEANING_HEADS, _SPELLING_HEADS, _KEY = 16, 4, 16
_RECENCY = 0.1


class Facts(NamedTuple):
    """What `Critic.read` makes of each request's `Told`."""

    meanings: Tensor  # [requests, facts, _MEANING]
    spellings: Tensor  # [requests, facts, tokens, _SPELLING]; zero where there is no token
    present: Tensor  # [requests, facts]


class Past(NamedTuple):
    """What the critic keeps of the replies so far. Each field begins [requests, replies]."""

    state: Tensor  # [..., _STATE]
    keys: Tensor  # [..., tokens, _KEY]
    echoes: Tensor  # [..., tokens, facts]: how like a token is to the most similar one of each fact


class Critic(nn.Module):
    """Gives the log-odds that a fact answers the question written so far: its doubt.

    Two kinds of evidence meet in the last layers: how the question's meaning fits the fact's, and whether its
    important words recur in the fact. The second holds even for topics that training never saw.
    """

    def __init__(self, embeddings: nn.Embedding) -> None:
        super().__init__()
        # Only the method is kept: the embeddings stay the generator's to train, move and save.
        self._embed: Callable[[Tensor], Tensor] = embeddings.forward
        width = embeddings.embedding_dim
        self.word = nn.Sequential(nn.Linear(width, 3 * _WORD), nn.GELU(), nn.Linear(3 * _WORD, _WORD))
        self.word_skip = nn.Linear(width, _WORD, bias=False)
        self.spelling = nn.Linear(width, _SPELLING, bias=False)
        nn.init.orthogonal_(self.spelling.weight)
        self.phrase = nn.Linear(3 * _WORD, _WORD)
        self.importance = nn.Linear(_WORD, 1)
        self.fact = nn.Sequential(nn.Linear(2 * _WORD, _MEANING), nn.GELU(), nn.Linear(_MEANING, _MEANING))
        self.reader = nn.GRU(_WORD, _STATE, batch_first=True)
        self.question = nn.Linear(_STATE, _MEANING + _MIX + _SPELLING_HEADS * _KEY)
        self.key = nn.Linear(_STATE, _KEY)
        self.fact_prior = nn.Linear(_MEANING, _MIX)
        self.mix = nn.Linear(_MEANING_HEADS + 2 * _SPELLING_HEADS, _MIX)
        self.doubt = nn.Sequential(nn.GELU(), nn.Linear(_MIX, 1))

    @property
    def device(self) -> torch.device:
        return self.mix.weight.device

    def forward(self, replies: Tensor, told: Sequence[Told]) -> Tensor:
        """The doubt at each token of `replies` [rows, tokens] beside each fact: [rows, tokens, facts]."""
        return self.follow(replies[:, None], self.read(told))[0][:, 0]

    def read(self, told: Sequence[Told]) -> Facts:
        lengths = np.zeros((len(told), max(1, *map(len, told))), np.int64)
        for row, facts in zip(lengths, told, strict=True):
            row[: len(facts)] = [len(fact) for fact in facts]
        longest = max(1, lengths.max())
        slots = np.flatnonzero(np.arange(longest) < lengths[..., None])
        tokens = joined(fact for facts in told for fact in facts)
        ids, places, owners = upload(np.stack([tokens, slots, slots // longest]), self.device)
        with torch.autocast(self.device.type, enabled=False):
            words, spellings = self._words(ids)
            follows = (places % longest > 0)[:, None]
            phrases = torch.cat([words.roll(1, 0) * follows, words, (words * follows).roll(-1, 0)], 1)
            words = words + F.gelu(self.phrase(phrases))
            weights, empty = self.importance(words).sigmoid(), words.new_zeros(lengths.size, _WORD)
            total = empty[:, :1].index_add(0, owners, weights) + 1e-3
            mean = empty.index_add(0, owners, words * weights) / total
            peak = empty.scatter_reduce(
                0, owners[:, None].expand_as(words), words, "amax", include_self=False
            )
            meanings = self.fact(torch.cat([mean, peak], 1))
        padded = spellings.new_zeros(lengths.size * longest, _SPELLING).index_copy(0, places, spellings)
        return Facts(
            meanings.view(*lengths.shape, -1),
            padded.view(*lengths.shape, longest, -1),
            upload(lengths, self.device) > 0,
        )

    def follow(self, tokens: Tensor, facts: Facts, past: Past | None = None) -> tuple[Tensor, Past]:
        """Read on by `tokens` [requests, replies, tokens]. The doubt adds a dimension for the facts."""
        with torch.autocast(self.device.type, enabled=False):
            words, spellings = self._words(tokens)
            before = None if past is None else past.state.flatten(0, 1)[None]
            states = self.reader(words.flatten(0, 1), before)[0].unflatten(0, tokens.shape[:2])
            echoes = torch.einsum("brtd,bfsd->brtfs", spellings, facts.spellings).max(-1).values
            echoes = echoes.relu()  # Padding gives 0, which must change nothing.
            keys = self.key(states)
            if past is not None:
                keys, echoes = torch.cat([past.keys, keys], 2), torch.cat([past.echoes, echoes], 2)
            meaning, prior, queries = self.question(states).split(
                [_MEANING, _MIX, _SPELLING_HEADS * _KEY], -1
            )
            heads = _MEANING_HEADS, -1
            fits = torch.einsum(
                "brthd,bfhd->brtfh", meaning.unflatten(-1, heads), facts.meanings.unflatten(-1, heads)
            )
            evidence = self.mix(torch.cat([fits, _attend(queries, keys, echoes)], -1))
            evidence = evidence + prior[..., None, :] + self.fact_prior(facts.meanings)[:, None, None]
            doubt = self.doubt(evidence)[..., 0].masked_fill(~facts.present[:, None, None], NEVER)
        return doubt, Past(states[:, :, -1], keys, echoes)

    def _words(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        distinct, places = ids.unique(return_inverse=True)
        vectors = self._embed(distinct).detach().float()
        vectors = F.rms_norm(vectors, vectors.shape[1:])
        words = self.word(vectors) + self.word_skip(vectors)
        return F.embedding(places, words), F.embedding(places, F.normalize(self.spelling(vectors), dim=-1))


def _attend(queries: Tensor, keys: Tensor, echoes: Tensor) -> Tensor:
    """For each new token and each fact, the echo of the reply's important words so far."""
    steps = torch.arange(keys.size(2), device=keys.device)
    back = (steps[-queries.size(2) :, None] - steps)[:, None]
    scores = torch.einsum("brthd,brsd->brths", queries.unflatten(-1, (-1, _KEY)), keys) / _KEY**0.5
    weights = (scores - _RECENCY * back).masked_fill(back < 0, -torch.inf).softmax(-1)
    # The cube tells the same word from a related one.
    return 4 * torch.cat([torch.einsum("brths,brsf->brtfh", weights, x) for x in (echoes, echoes**3)], -1)
