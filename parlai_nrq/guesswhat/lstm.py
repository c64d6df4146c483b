"""A one-layer LSTM over words that computes nothing on padding."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from parlai_nrq.generation import packing

State = tuple[Tensor, Tensor]


class Packed(NamedTuple):
    """N tokens of B sequences, step by step, with the longest sequence first in each step."""

    tokens: Tensor  # [N]
    rows: Tensor  # [N] each token's sequence
    sizes: list[int]  # the tokens in each step
    places: Tensor  # [N] where each token of the concatenated sequences went
    ends: Tensor  # [B] where each sequence's last token went


def pack(sequences: Sequence[Sequence[int]], device: torch.device) -> Packed:
    lengths = np.fromiter(map(len, sequences), np.int64)
    tokens = np.fromiter(chain.from_iterable(sequences), np.int64)
    rows, stops = np.repeat(np.arange(len(lengths)), lengths), lengths.cumsum()
    steps = np.arange(len(tokens)) - (stops - lengths)[rows]
    order = np.lexsort((-lengths[rows], steps))
    places = order.argsort()
    moved = torch.from_numpy(np.stack([tokens[order], rows[order], places])).to(device)
    ends = torch.from_numpy(places[stops - 1]).to(device)
    return Packed(moved[0], moved[1], np.bincount(steps).tolist(), moved[2], ends)


class WordLstm(nn.Module):
    """An embedding and an LSTM, whose every step may also read a vector that is fixed for its sequence."""

    def __init__(self, words: int, embedding_size: int, hidden_size: int, context_size: int = 0) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, embedding_size)
        self.lstm: Any = nn.LSTM(embedding_size + context_size, hidden_size)
        self.hidden_size = hidden_size
        # Cells start out remembering for 2 to 20 steps (Tallec and Ollivier 2018). With torch's default they
        # halve at each step, and the generator has forgotten the dialogue by the end of "is it a".
        enter, forget, _, _ = self.lstm.get_parameter("bias_hh_l0").data.chunk(4)
        enter.copy_(-forget.uniform_(1, 19).log_())

    def forward(
        self,
        packed: Packed,
        hidden: Tensor | None = None,
        context: Tensor | None = None,
        owners: Tensor | None = None,
    ) -> Tensor:
        """Outputs [N, H], packed. Sequence b starts at `hidden[b]` and reads `context[owners[b]]`."""
        first_rows = packed.rows[: packed.sizes[0]]
        start = None if hidden is None else hidden[first_rows]
        of_token = None if owners is None else owners[packed.rows]
        if packed.tokens.is_cuda:
            inputs = self.embedding(packed.tokens)
            if context is not None:
                inputs = torch.cat([inputs, context[of_token]], 1)
            state = None if start is None else (start[None], torch.zeros_like(start)[None])
            return self.lstm(PackedSequence(inputs, torch.tensor(packed.sizes)), state)[0].data
        gates = self.word_gates(packed.tokens)
        if context is not None and of_token is not None:
            gates = gates + self.context_gates(context).index_select(0, of_token)
        if start is None:
            start = gates.new_zeros(len(first_rows), self.hidden_size)
        return _Recurrence.apply(gates, self.lstm.weight_hh_l0, start, packed.sizes)

    def word_gates(self, tokens: Tensor) -> Tensor:
        """The words' share of the gates, with the biases, [N, 4H]. Each distinct word is multiplied once."""
        distinct, where = tokens.unique(return_inverse=True)
        weight = self.lstm.weight_ih_l0[:, : self.embedding.embedding_dim]
        bias = self.lstm.bias_ih_l0 + self.lstm.bias_hh_l0
        return F.linear(self.embedding(distinct), weight, bias).index_select(0, where)

    def context_gates(self, context: Tensor) -> Tensor:
        return F.linear(context, self.lstm.weight_ih_l0[:, self.embedding.embedding_dim :])


def advance(gates: Tensor, cell: Tensor) -> State:
    """The next hidden state and cell. `gates` [B, 4H] is overwritten by its activations."""
    enter, forget, update, show = gates.chunk(4, 1)
    gates[:, : 2 * cell.size(1)].sigmoid_()
    cell = torch.addcmul(forget * cell, enter, update.tanh_())
    return show.sigmoid_() * cell.tanh(), cell


class _Recurrence(torch.autograd.Function):
    """The loop over steps. On a CPU, torch's packed LSTM adds to the whole weight gradient at every step;
    here that gradient is one matrix product at the end, which halves the time."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, start: Tensor, sizes: list[int]) -> Tensor:
        gates = inputs.clone()
        states = [(start, torch.zeros_like(start))]
        # A plain product rearranges the whole weight at every step. With few rows, that is half its time.
        packs = weight.numel() > packing.LARGE and len(sizes) > 10 and torch.backends.mkldnn.is_available()
        multiply = packing.pack_float32(weight, None) if packs else None
        for step, size in zip(gates.split(sizes), sizes, strict=True):
            hidden, cell = (part[:size] for part in states[-1])
            summed = step.add_(multiply(hidden)) if multiply else step.addmm_(hidden, weight.t())
            states.append(advance(summed, cell))
        ctx.save_for_backward(gates, weight)
        ctx.states, ctx.sizes = states, sizes
        return torch.cat([hidden for hidden, _ in states[1:]])

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:  # type: ignore[override]
        (gates, weight), states, sizes = ctx.saved_tensors, ctx.states, ctx.sizes
        hidden_before, cell_before = (
            torch.cat([state[part][:size] for state, size in zip(states, sizes, strict=False)])
            for part in (0, 1)
        )
        squashed = torch.cat([cell for _, cell in states[1:]]).tanh_()
        enter, forget, update, show = gates.chunk(4, 1)
        # All that does not depend on later steps, for every token at once: the slopes of the cell (three
        # gates) and of the output (the fourth), and that of the output against the cell.
        d_gates = torch.addcmul(gates, gates, gates, value=-1).unflatten(1, (4, -1))
        d_gates[:, 0] *= update
        d_gates[:, 1] *= cell_before
        d_gates[:, 2] = torch.ops.aten.tanh_backward(enter, update)
        d_gates[:, 3] *= squashed
        through = torch.ops.aten.tanh_backward(show, squashed)
        d_hidden, d_cell = torch.zeros_like(states[0][0]), torch.zeros_like(states[0][0])
        steps = zip(*(tensor.split(sizes) for tensor in (d_outputs, d_gates, through, forget)), strict=True)
        for d_output, d_step, slope, kept in reversed(list(steps)):
            d_h, d_c = d_hidden[: len(d_step)], d_cell[: len(d_step)]
            d_c.addcmul_(d_h.add_(d_output), slope)
            d_step[:, :3].mul_(d_c[:, None])
            d_step[:, 3].mul_(d_h)
            d_c.mul_(kept)
            torch.mm(d_step.flatten(1), weight, out=d_h)
        d_inputs = d_gates.flatten(1)
        return d_inputs, d_inputs.t() @ hidden_before, d_hidden, None
