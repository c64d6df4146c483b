"""GDSE's two LSTMs, run a token at a time during play."""

from collections.abc import Sequence

import torch
from torch import Tensor

from parlai_nrq.generation.options import BANNED
from parlai_nrq.guesswhat.gdse import QuestionGenerator
from parlai_nrq.guesswhat.lstm import WordLstm, advance, pack
from parlai_nrq.guesswhat.vocabulary import SPECIALS, START, Tokens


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
        for rows, step_words in zip(
            *(part.split(packed.sizes) for part in (games[packed.rows], word_of)), strict=True
        ):
            parent_rows, parent_of = representatives(self.nodes[rows])
            children, child_of = representatives(parent_of * len(words) + step_words)
            recurrent = self.hidden[rows[parent_rows]] @ self._reader.lstm.weight_hh_l0.t()
            gates = recurrent.index_select(0, parent_of[children])
            gates += word_gates.index_select(0, step_words[children])
            hidden, cell = advance(gates, self._cell[rows[children]])
            self.hidden[rows], self._cell[rows] = hidden[child_of], cell[child_of]
            self.nodes[rows] = self._nodes_made + child_of
            self._nodes_made += len(children)


def representatives(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The place of one item with each distinct key, and each item's place among those."""
    distinct, where = keys.unique(return_inverse=True)
    places = torch.arange(len(keys), device=keys.device)
    return torch.empty_like(distinct).scatter_reduce_(0, where, places, "amin", include_self=False), where


class QuestionDecoder:
    """The question generator as a `Decoder` for the shared search loop."""

    def __init__(self, generator: QuestionGenerator, states: Tensor, image_gates: Tensor, width: int) -> None:
        self._generator, self._width = generator, width
        self._hidden, self._cell, self._image_gates = states, torch.zeros_like(states), image_gates

    def step(self, tokens: Tensor | None) -> Tensor:
        writer = self._generator.writer
        gates = torch.addmm(self._image_gates, self._hidden, writer.lstm.weight_hh_l0.t())
        gates += writer.word_gates(torch.tensor([START], device=gates.device) if tokens is None else tokens)
        self._hidden, self._cell = advance(gates, self._cell)
        logits = self._generator.output(self._hidden)
        logits[:, : len(SPECIALS)] = BANNED
        if (
            tokens is None and self._width > 1
        ):  # So far a request's rows were all the same, and one did for all.
            rows = torch.arange(len(logits), device=logits.device).repeat_interleave(self._width)
            self.reorder(rows)
            return logits[rows]
        return logits

    def reorder(self, rows: Tensor) -> None:
        if len(rows) != len(
            self._image_gates
        ):  # Rows never change request, so only then can their images change.
            self._image_gates = self._image_gates.index_select(0, rows)
        self._hidden, self._cell = self._hidden.index_select(0, rows), self._cell.index_select(0, rows)
