"""GDSE's two LSTMs, run a token at a time during play."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parlai_nrq.generation import packing
from parlai_nrq.generation.options import BANNED
from parlai_nrq.guesswhat.lstm import WordLstm, advance, pack
from parlai_nrq.guesswhat.vocabulary import QUESTION_MARK, SPECIALS, START, Tokens


class Histories:
    """The encoder's state after each game's dialogue so far.

    That LSTM reads only words, so the dialogues form a tree, and each of its nodes is computed once.
    """

    def __init__(self, reader: WordLstm, games: int) -> None:
        self._reader, self._nodes_made = reader, 1
        self.hidden = reader.embedding.weight.new_zeros(games, reader.hidden_size)
        self._cell = torch.zeros_like(self.hidden)
        self.nodes = torch.zeros(games, dtype=torch.long, device=self.hidden.device)
        """Equal for games whose dialogues are equal."""
        self.read([(START,)] * games, torch.arange(games, device=self.hidden.device))

    def read(self, additions: Sequence[Tokens], games: Tensor) -> None:
        packed = pack(additions, self.hidden.device)
        words, word_of = packed.tokens.unique(return_inverse=True)
        word_gates = self._reader.word_gates(words)
        games = games[
            packed.rows[: packed.sizes[0]]
        ]  # Longest first, so that those that end fall off the end.
        distinct, node_of = representatives(self.nodes[games])
        hidden, cell = self.hidden[games[distinct]], self._cell[games[distinct]]
        for step_words, going_on in zip(word_of.split(packed.sizes), [*packed.sizes[1:], 0], strict=True):
            parents, parent_of = node_of[: len(step_words)].unique(return_inverse=True)
            children, node_of = representatives(parent_of * len(words) + step_words)
            recurrent = hidden.index_select(0, parents) @ self._reader.lstm.weight_hh_l0.t()
            gates = word_gates.index_select(0, step_words[children])
            gates += (
                recurrent if len(children) == len(parents) else recurrent.index_select(0, parent_of[children])
            )
            hidden, cell = advance(gates, cell.index_select(0, parents[parent_of[children]]))
            ended, last = games[going_on : len(node_of)], node_of[going_on:]
            self.hidden.index_copy_(0, ended, hidden.index_select(0, last))
            self._cell.index_copy_(0, ended, cell.index_select(0, last))
            self.nodes[ended] = self._nodes_made + last
            self._nodes_made += len(children)


def representatives(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The place of one item with each distinct key, and each item's place among those."""
    distinct, where = keys.unique(return_inverse=True)
    places = torch.arange(len(keys), device=keys.device)
    return torch.empty_like(distinct).scatter_reduce_(0, where, places, "amin", include_self=False), where


class Shortlist:
    """The output layer for greedy search, over only the words that some step has needed so far.

    A rough pass over the whole vocabulary, in 8-bit integers, nominates each word that comes within a nat of
    a row's best, which is far more than its error. The nominees' logits are then computed exactly.
    """

    MARGIN = 1.0

    def __init__(self, output: nn.Linear) -> None:
        first = QUESTION_MARK + 1
        self._output, self._rough = output, packing.pack_int8(output.weight[first:], output.bias[first:])
        self.words = torch.arange(first)
        """The token that each logit stands for. It only grows; the special tokens and "?" keep their ids."""

    @staticmethod
    def pays(output: nn.Linear, games: int) -> bool:
        """Packing takes as long as about 30 games save."""
        return output.weight.is_cpu and packing.has_fbgemm() and output.weight.numel() > 1e6 and games >= 64

    def __call__(self, hidden: Tensor) -> Tensor:
        for rows in hidden.split(256):  # which stay in the cache
            rough = self._rough(rows)
            near = rough.sub_(rough.amax(1, keepdim=True)).amax(0) > -self.MARGIN
            nominees = near.nonzero()[:, 0] + QUESTION_MARK + 1
            self.words = torch.cat([self.words, nominees[~torch.isin(nominees, self.words)]])
        return F.linear(hidden, self._output.weight[self.words], self._output.bias[self.words])


class QuestionDecoder:
    """The question generator as a `Decoder` for the shared search loop."""

    def __init__(
        self, writer: WordLstm, output: nn.Linear | Shortlist, states: Tensor, image_gates: Tensor, width: int
    ) -> None:
        self._writer, self._output, self._width = writer, output, width
        self._hidden, self._cell, self._image_gates = states, torch.zeros_like(states), image_gates
        # For each of the search's rows: its request, and its row in the LSTM's state.
        self._requests = self._sources = torch.arange(len(states), device=states.device).repeat_interleave(
            width
        )
        self._open = torch.ones_like(self._requests, dtype=torch.bool)

    def step(self, tokens: Tensor | None) -> Tensor:
        if tokens is None:  # A request's rows are still all the same.
            going = torch.arange(0, len(self._requests), self._width, device=self._requests.device)
            words, places = torch.full_like(going, START), self._requests
        else:  # The search ignores a row that has ended, so it may have any other's logits.
            self._open &= tokens != QUESTION_MARK
            self._open[0] = True
            going, places = self._open.nonzero()[:, 0], self._open.cumsum(0) - 1
            words = (
                self._output.words[tokens[going]] if isinstance(self._output, Shortlist) else tokens[going]
            )
        sources = self._sources[going]
        gates = self._writer.word_gates(words).add_(self._image_gates.index_select(0, self._requests[going]))
        gates.addmm_(self._hidden.index_select(0, sources), self._writer.lstm.weight_hh_l0.t())
        self._hidden, self._cell = advance(gates, self._cell.index_select(0, sources))
        self._sources = places
        logits = self._output(self._hidden)
        logits[:, : len(SPECIALS)] = BANNED
        return logits.index_select(0, places)

    def reorder(self, rows: Tensor) -> None:
        self._requests, self._sources, self._open = (
            self._requests[rows],
            self._sources[rows],
            self._open[rows],
        )
