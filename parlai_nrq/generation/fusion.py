"""Fusion-in-Decoder (Izacard and Grave 2021) that does each piece of work once.

Each distinct passage of a batch is encoded once and projected to keys and values once. Rows that differ
in a passage or two then attend to one memory, under a mask.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from parlai_nrq.generation.absorption import absorbing_pays, attend_absorbed
from parlai_nrq.generation.backbone import Backbone
from parlai_nrq.generation.families import Family, find_families, lay_out_memories, lone_family
from parlai_nrq.generation.generator import (
    Encoding,
    Generator,
    Passage,
    Prompt,
    Row,
    check_length,
    check_prompts,
)
from parlai_nrq.generation.layout import (
    Block,
    alignment,
    first_slots,
    joined,
    plan_blocks,
    ranges,
    round_up,
    runs,
    upload,
)
from parlai_nrq.generation.network import (
    Layer,
    Network,
    Projection,
    Stack,
    additive_mask,
    compute_dtype,
    view_network,
)
from parlai_nrq.generation.passage_cache import PassageCache
from parlai_nrq.generation.stepping import FusionDecoder, Workspace

MemoryReader = Callable[[Projection, Tensor], Tensor]  # (a layer's key and value projection, its queries)


@dataclass(frozen=True)
class Attention:
    """One block's attention: `sequences` times `queries` queries, over `keys` keys each."""

    sequences: int
    queries: int
    keys: int
    mask: Tensor | None


class FusionGenerator(Generator):
    """Any supported encoder-decoder."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        # The rest is for `prepare_for_inference` to set.
        self.frozen_network: Network | None = None
        self.static_shapes = False
        self.passage_cache: PassageCache | None = None
        self._spare_workspaces: list[Workspace] = []

    def encode(self, prompts: Sequence[Prompt]) -> Encoding:
        check_prompts(prompts)
        with self._own_precision():
            return self._encode(self._network().encoder, prompts)

    def room(self, prompt: Prompt) -> int | None:
        limit = getattr(self.model.config, "max_position_embeddings", None)
        return limit and limit - len(self.backbone.decoder_start) + 1

    @contextmanager
    def decoding(
        self, prompts: Sequence[Prompt], width: int, steps: int, encoding: Encoding | None = None
    ) -> Iterator[FusionDecoder]:
        network, start = self._network(), self.backbone.decoder_start
        encoding = encoding or self._encode(network.encoder, prompts)
        # A search takes the workspace for itself, so that two at once cannot write to the same buffers.
        workspace = self._spare_workspaces.pop() if self._spare_workspaces else Workspace()
        yield FusionDecoder(network, workspace, encoding, prompts, start, width, steps, self.static_shapes)
        if self.prepared:
            self._spare_workspaces.append(workspace)

    def _network(self) -> Network:
        return self.frozen_network or view_network(self.model)

    def _encode(self, stack: Stack, prompts: Sequence[Prompt]) -> Encoding:
        passages = list(dict.fromkeys(passage for prompt in prompts for passage in prompt if passage))
        passages.sort(key=len)

        def run(some: list[Passage]) -> Tensor:
            parts = runs([len(passage) for passage in some], self.device)
            return torch.cat([self._run_encoder(stack, some[part]) for part in parts])

        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.freezes_encoder):
            states = self.passage_cache.states(passages, run) if self.passage_cache else run(passages)
        return Encoding(states, dict(zip(passages, accumulate(map(len, passages), initial=0), strict=False)))

    def _run_encoder(self, stack: Stack, passages: list[Passage]) -> Tensor:
        device = self.device
        lengths = np.array([len(passage) for passage in passages])
        check_length("passage", lengths.max(), stack.position_limit)
        blocks = plan_blocks(lengths.tolist(), device)
        slots = ranges(first_slots(blocks), lengths)
        grid = np.zeros((3, sum(block.size for block in blocks)), np.int64)
        grid[:, slots] = joined(passages), ranges(np.zeros_like(lengths), lengths), np.ones_like(slots)
        ids, positions, real = upload(grid, device)

        x = stack.embed(ids, positions)
        attentions = []
        for block, flags in zip(blocks, _by_block(real.bool(), blocks), strict=True):
            has_padding = lengths[block.members[-1]] < block.length
            attentions.append(_self_attention(stack, block, flags[:, None, None] if has_padding else None, x))
        x = self._run_layers(
            stack, x, partial(stack.run_layer, attend_self=partial(_attend, stack, attentions))
        )
        return stack.finish(x.index_select(0, upload(slots, device)))

    def _score(self, rows: list[Row], encoding: Encoding | None) -> tuple[Tensor, Tensor]:
        network = self._network()
        encoding = encoding or self._encode(network.encoder, [row.prompt for row in rows])
        hidden = self._teacher_force(network.decoder, rows, encoding)
        return network.logits(hidden), hidden

    def _teacher_force(self, stack: Stack, rows: list[Row], encoding: Encoding) -> Tensor:
        device, start = self.device, self.backbone.decoder_start
        inputs = [start + row.prefix for row in rows]
        lengths = [len(tokens) for tokens in inputs]
        check_length("reply", max(lengths), stack.position_limit)
        absorbs = absorbing_pays(stack, rows, encoding.states)
        if absorbs:
            families = [lone_family(row.prompt, index, lengths[index]) for index, row in enumerate(rows)]
        else:
            families = find_families(rows, lengths)
        blocks = plan_blocks([family.length for family in families], device)
        row_starts, ranks = _place_rows(families, blocks, lengths)
        # Padding counts as the end of a family's first row, where no real token can see it.
        grid = np.zeros((3, sum(block.size for block in blocks)), np.int64)
        grid[:, ranges(row_starts, lengths)] = (
            joined(inputs),
            ranges(np.zeros_like(ranks), lengths),
            np.repeat(1 << ranks, lengths),
        )
        grid[2] = grid[2].clip(min=1)
        ids, positions, row_bits = upload(grid, device)

        x = stack.embed(ids, positions)
        own, cross, memory_tokens = [], [], []
        for block, bits in zip(blocks, _by_block(row_bits.int(), blocks), strict=True):
            same_row = bits[:, None, :, None] == bits[:, None, None, :]
            own.append(_self_attention(stack, block, same_row.tril(), x))
            members = [families[index] for index in block.members]
            keys = round_up(max(family.memory_length for family in members), alignment(device))
            tokens, readers = lay_out_memories(members, encoding, keys)
            visible = (upload(readers, device)[:, None, None, :] & bits[:, None, :, None]).bool()
            cross.append(
                Attention(len(members), block.length, keys, additive_mask(visible, compute_dtype(x)))
            )
            memory_tokens.append(tokens)
        gather = upload(np.concatenate(memory_tokens), device)
        states = encoding.states.to(compute_dtype(encoding.states))
        read_memory = (_absorbing_reader if absorbs else _projecting_reader)(stack, cross, states, gather)

        def run_layer(layer: Layer, x: Tensor) -> Tensor:
            assert layer.memory
            return stack.run_layer(layer, x, partial(_attend, stack, own), partial(read_memory, layer.memory))

        x = self._run_layers(stack, x, run_layer)
        kept = np.repeat(row_starts, [len(row.kept) for row in rows]) + joined(row.kept for row in rows)
        return stack.finish(x.index_select(0, upload(kept + len(start) - 1, device)))

    def _run_layers(self, stack: Stack, x: Tensor, run_layer: Callable[[Layer, Tensor], Tensor]) -> Tensor:
        recompute = self.checkpoint_activations and torch.is_grad_enabled()
        for layer in stack.layers:
            x = checkpoint(run_layer, layer, x, use_reentrant=False) if recompute else run_layer(layer, x)
        return x


def _place_rows(
    families: list[Family], blocks: list[Block], lengths: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first slot in the decoder, and its rank in its family."""
    starts, ranks = np.empty((2, len(lengths)), np.int64)
    for family, slot in zip(families, first_slots(blocks).tolist(), strict=True):
        for rank, row in enumerate(family.rows):
            starts[row], ranks[row] = slot, rank
            slot += lengths[row]
    return starts, ranks


def _by_block(flat: Tensor, blocks: list[Block]) -> list[Tensor]:
    parts = flat.split([block.size for block in blocks])
    return [part.view(-1, block.length) for part, block in zip(parts, blocks, strict=True)]


def _self_attention(stack: Stack, block: Block, visible: Tensor | None, like: Tensor) -> Attention:
    dtype = compute_dtype(like)
    mask = None if visible is None else additive_mask(visible, dtype)
    if stack.position_bias:
        slots = torch.arange(block.length, device=like.device)
        bias = stack.position_bias(slots - slots[:, None]).permute(2, 0, 1)[None].to(dtype).contiguous()
        mask = bias if mask is None else mask + bias
    return Attention(len(block.members), block.length, block.length, mask)


def _attend(stack: Stack, attentions: list[Attention], query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    queries = _split(query, [part.sequences * part.queries for part in attentions])
    key_sizes = [part.sequences * part.keys for part in attentions]
    mixed = [
        stack.attend(q, stack.split_heads(k, part.sequences), stack.split_heads(v, part.sequences), part.mask)
        for part, q, k, v in zip(
            attentions, queries, _split(key, key_sizes), _split(value, key_sizes), strict=True
        )
    ]
    return torch.cat(mixed) if len(mixed) > 1 else mixed[0]


def _projecting_reader(stack: Stack, cross: list[Attention], states: Tensor, gather: Tensor) -> MemoryReader:
    def read(projection: Projection, query: Tensor) -> Tensor:
        return _attend(stack, cross, query, *(part.index_select(0, gather) for part in projection(states)))

    return read


def _absorbing_reader(stack: Stack, cross: list[Attention], states: Tensor, gather: Tensor) -> MemoryReader:
    blocks = _split(states.index_select(0, gather), [part.sequences * part.keys for part in cross])
    memories = [block.unflatten(0, (-1, part.keys)) for block, part in zip(blocks, cross, strict=True)]
    return partial(attend_absorbed, stack, memories, [part.mask for part in cross if part.mask is not None])


def _split(flat: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    return flat.split(sizes) if len(sizes) > 1 else [flat]  # The backward pass of any split is a copy.
