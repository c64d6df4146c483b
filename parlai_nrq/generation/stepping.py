"""An encoder-decoder's decoding step, in which no key or value is ever copied for a beam.

A request's beams are the queries of one attention call. Over the memory they all see the same keys. Over
the past they share one cache, with a slot for each beam at each step, and a mask shows each beam its own
ancestors. Reordering beams only reorders that mask.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from parlai_nrq.generation.families import lay_out_memories, lone_family
from parlai_nrq.generation.generator import Encoding, Prompt
from parlai_nrq.generation.graphs import StepGraphs, bucket
from parlai_nrq.generation.layout import alignment, round_up, runs, upload
from parlai_nrq.generation.network import MASKED, Network, Stack, additive_mask, compute_dtype

# With static shapes, the least that each size is rounded up to.
MEMORY_BUCKET = 256
STEP_BUCKET = 32


class Shape(NamedTuple):
    requests: int
    memory: int
    steps: int

    def slots(self, width: int) -> int:
        return self.requests * (self.memory + self.steps * width)

    def bucketed(self) -> "Shape":
        return Shape(
            bucket(self.requests, 1), bucket(self.memory, MEMORY_BUCKET), bucket(self.steps, STEP_BUCKET)
        )


class Workspace:
    """A step's buffers. They outlive a search, and so do the graphs captured on them."""

    def __init__(self) -> None:
        self.capacity = Shape(0, 0, 0)
        self.width = 0

    def reserve(self, stack: Stack, shape: Shape, width: int, like: Tensor, static: bool) -> None:
        if width == self.width:
            covering = Shape(*map(max, shape, self.capacity))
            if covering == self.capacity:
                return
            # Still fit the last search too, unless that would take more than twice the memory.
            if covering.slots(width) <= 2 * max(shape.slots(width), self.capacity.slots(width)):
                shape = covering
        vars(self).clear()  # Free the old buffers and graphs first.
        self.capacity, self.width = shape, width
        self.graphs = StepGraphs()
        requests, layers, slots = shape.requests, len(stack.layers), round_up(shape.steps * width, 8)
        # Static shapes read slots that nothing has written, and a mask does not hide a NaN.
        allocate = partial(like.new_zeros if static else like.new_empty, dtype=compute_dtype(like))
        self.memory = allocate((layers, 2, requests, stack.heads, shape.memory, stack.head_width))
        self.past = allocate((layers, 2, requests, stack.heads, slots, stack.head_width))
        self.memory_mask = allocate((requests, 1, 1, shape.memory))
        self.past_mask = allocate((requests * width, slots))
        self.tokens = torch.zeros(requests * width, dtype=torch.long, device=like.device)
        self.position = torch.zeros(1, dtype=torch.long, device=like.device)
        self.beams = torch.arange(width, device=like.device)
        self.own_slot = additive_mask(self.beams == self.beams[:, None], self.past.dtype).repeat(requests, 1)
        self.slot_steps = torch.arange(slots, device=like.device) // width
        self.position_bias = None  # [heads, steps back]
        if stack.position_bias:
            bias = stack.position_bias(-torch.arange(shape.steps, device=like.device))
            self.position_bias = bias.T.to(self.past.dtype).contiguous()


class FusionDecoder:
    """Steps `width` rows for each prompt.

    With `static`, a step runs at the next size up from a short list, and on CUDA replays a captured graph.
    """

    hidden: Tensor

    def __init__(
        self,
        network: Network,
        workspace: Workspace,
        encoding: Encoding,
        prompts: Sequence[Prompt],
        start: tuple[int, ...],
        width: int,
        steps: int,
        static: bool,
    ) -> None:
        self.network, self.space = network, workspace
        self.start, self.width, self.static = start, width, static
        self.requests, self.position = len(prompts), 0
        families = [lone_family(prompt) for prompt in prompts]
        lengths = [family.memory_length for family in families]
        stack, states = network.decoder, encoding.states
        self.memory_length = round_up(max(lengths), alignment(states.device))
        self.mask_memory = static or min(lengths) < self.memory_length
        workspace.reserve(stack, self._shape(steps + len(start) - 1), width, states, static)

        tokens, readers = lay_out_memories(families, encoding, self.memory_length)
        # Padding repeats a token that is needed anyway.
        tokens = np.where(readers, tokens.reshape(readers.shape), tokens[:: self.memory_length, None])
        for part in runs([self.memory_length] * self.requests, states.device):
            self._project_memory(states, tokens[part], workspace.memory[:, :, part, :, : self.memory_length])

        workspace.memory_mask.fill_(MASKED)
        visible = upload(readers, states.device).bool()
        workspace.memory_mask[: self.requests, 0, 0, : self.memory_length].masked_fill_(visible, 0)
        workspace.past_mask.fill_(MASKED)

    def _project_memory(self, states: Tensor, tokens: np.ndarray, buffers: Tensor) -> None:
        """`tokens` [requests, length] point into `states`. One that recurs is projected once."""
        stack = self.network.decoder
        needed, places = np.unique(tokens.ravel(), return_inverse=True)
        gather = None
        if len(needed) == tokens.size:
            needed = tokens.ravel()
        else:
            gather = upload(places, states.device)
        states = states.index_select(0, upload(needed, states.device))
        for layer, memory in zip(stack.layers, buffers, strict=True):
            assert layer.memory
            for projected, buffer in zip(layer.memory(states), memory, strict=True):
                ordered = projected if gather is None else projected.index_select(0, gather)
                buffer.copy_(stack.split_heads(ordered, len(tokens)))

    def step(self, tokens: Tensor | None) -> Tensor:
        if tokens is not None:
            self.space.tokens[: len(tokens)] = tokens
            return self._advance()
        for token in self.start:
            self.space.tokens.fill_(token)
            logits = self._advance()
        return logits

    def reorder(self, rows: Tensor) -> None:
        space, slots = self.space, self.position * self.width
        space.past_mask[: len(rows), :slots] = space.past_mask[:, :slots].index_select(0, rows)
        if len(rows) < self.requests * self.width:
            kept = rows[:: self.width] // self.width
            self.requests = len(kept)
            space.memory_mask[: len(kept)] = space.memory_mask.index_select(0, kept)
            for cache in (space.memory[..., : self.memory_length, :], space.past[..., :slots, :]):
                for layer in cache:  # One at a time, to need little spare memory.
                    layer[:, : len(kept)] = layer.index_select(1, kept)

    def _shape(self, steps: int) -> Shape:
        shape = Shape(self.requests, self.memory_length, steps)
        return shape.bucketed() if self.static else shape

    def _advance(self) -> Tensor:
        space, width = self.space, self.width
        space.position.fill_(self.position)
        space.past_mask[:, self.position * width : (self.position + 1) * width] = space.own_slot
        self.position += 1
        shape = self._shape(self.position)
        if self.static and space.tokens.is_cuda:
            logits, hidden = space.graphs.run(shape, partial(self._run, shape), space.tokens.device)
        else:
            logits, hidden = self._run(shape)
        self.hidden = hidden[: self.requests * width]
        return logits[: self.requests * width]

    def _run(self, shape: Shape) -> tuple[Tensor, Tensor]:
        """One step. It depends on `shape` and the workspace's contents alone, so it can be captured."""
        stack, space, width = self.network.decoder, self.space, self.width
        requests, slots = shape.requests, shape.steps * width
        new_slots = space.beams + space.position * width
        past_mask = space.past_mask[: requests * width, :slots].view(requests, 1, width, slots)
        if space.position_bias is not None:
            steps_back = (space.position - space.slot_steps[:slots]).clamp_(min=0)
            past_mask = past_mask + space.position_bias.index_select(1, steps_back)[:, None]
        memory_mask = space.memory_mask[:requests, ..., : shape.memory] if self.mask_memory else None

        def attend_past(keys: Tensor, values: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys.index_copy_(2, new_slots, stack.split_heads(key, requests))
            values.index_copy_(2, new_slots, stack.split_heads(value, requests))
            return stack.attend(query, keys, values, past_mask)

        x = stack.embed(space.tokens[: requests * width], space.position)
        pasts = space.past[:, :, :requests, :, :slots]
        memories = space.memory[:, :, :requests, :, : shape.memory]
        for layer, past, memory in zip(stack.layers, pasts.unbind(), memories.unbind(), strict=True):
            key, value = memory.unbind()
            attend_memory = partial(stack.attend, key=key, value=value, mask=memory_mask)
            x = stack.run_layer(layer, x, partial(attend_past, *past.unbind()), attend_memory)
        hidden = stack.finish(x)
        return self.network.logits(hidden), hidden
