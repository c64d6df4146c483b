"""Any causal language model, run through transformers' own forward pass and cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from parlai_nrq.generation.backbone import cache_argument
from parlai_nrq.generation.generator import Encoding, Generator, Prompt, Row, check_length
from parlai_nrq.generation.layout import joined, padded, plan_blocks, upload
from parlai_nrq.generation.network import additive_mask, compute_dtype, fused_attention


class CausalGenerator(Generator):
    """A prompt's pieces are read one after another, and the reply follows them."""

    _model_checkpoints = False

    def room(self, prompt: Prompt) -> int:
        return self.backbone.max_positions - sum(map(len, prompt)) + 1

    @contextmanager
    def decoding(
        self, prompts: Sequence[Prompt], width: int, steps: int, encoding: Encoding | None = None
    ) -> Iterator["CausalDecoder"]:
        yield CausalDecoder(self, prompts, width)

    def _score(self, rows: list[Row], encoding: Encoding | None) -> tuple[Tensor, Tensor]:
        self._switch_checkpointing()
        inputs = [sum(row.prompt, ()) + row.prefix for row in rows]
        check_length("prompt and reply", max(map(len, inputs)), self.backbone.max_positions)
        kept = [np.array(row.kept, np.int64) + sum(map(len, row.prompt)) - 1 for row in rows]
        outputs, owners = [], []
        for block in plan_blocks([len(tokens) for tokens in inputs], self.device):
            # Padding on the right needs no mask: no real token can see it.
            ids = padded([inputs[member] for member in block.members], self.backbone.pad_id)
            slots = [kept[member] + rank * ids.shape[1] for rank, member in enumerate(block.members)]
            index = upload(np.concatenate(slots), self.device)
            logits, hidden, _ = self.run(
                lambda states, index=index: states.flatten(0, 1).index_select(0, index),  # type: ignore[misc]
                input_ids=upload(ids, self.device),
                use_cache=False,
            )
            outputs.append((logits, hidden))
            owners.append([member for member in block.members for _ in kept[member]])
        order = upload(joined(owners).argsort(kind="stable"), self.device)
        logits, hidden = (torch.cat(parts).index_select(0, order) for parts in zip(*outputs, strict=True))
        return logits, hidden

    def run(self, select: Callable[[Tensor], Tensor], **inputs: Any) -> tuple[Tensor, Tensor, Any]:
        """The logits and hidden states of the positions that `select` picks, and the whole output.

        Picking them just before the output head keeps whatever else the model does to its logits.
        """
        selected = []

        def before_head(head: Any, arguments: tuple[Tensor]) -> Tensor:
            selected.append(select(arguments[0]))
            return selected[0][None]

        hook = self.model.get_output_embeddings().register_forward_pre_hook(before_head)
        with hook, fused_attention(inputs["input_ids"]):
            output = self.model(**inputs)
        return output.logits[0].float(), selected[0], output

    def _switch_checkpointing(self) -> None:
        if self.checkpoint_activations != self._model_checkpoints:
            self._model_checkpoints = self.checkpoint_activations
            if self.checkpoint_activations:
                self.model.gradient_checkpointing_enable({"use_reentrant": False})
            else:
                self.model.gradient_checkpointing_disable()


class CausalDecoder:
    """Reads each prompt once, and keeps one cache for it.

    Its beams are appended side by side, and a mask shows each its own ancestors. That needs a model whose
    view is set by the mask and position ids alone. With a window or a recurrent state, each beam gets a copy.
    """

    hidden: Tensor
    cache: Any = None

    def __init__(self, generator: CausalGenerator, prompts: Sequence[Prompt], width: int) -> None:
        self.generator, model = generator, generator.model
        self.cache_name = cache_argument(model)
        self.takes_positions = "position_ids" in signature(model.forward).parameters
        ids = upload(padded([sum(prompt, ()) for prompt in prompts], -1, left=True), generator.device)
        visible = ids >= 0
        positions = (visible.cumsum(1) - 1).clamp(min=0)
        logits = self._run(lambda states: states[:, -1], ids.clamp(min=0), positions, visible.long())

        takes_any_mask = (
            self.takes_positions
            and model.is_backend_compatible()
            and model.config._attn_implementation == "sdpa"
            and {type(layer) for layer in getattr(self.cache, "layers", ())} == {DynamicLayer}
        )
        self.rows_per_cache = width if takes_any_mask else 1
        owners = torch.arange(len(prompts) * width, device=ids.device) // width
        self.first_logits, self.hidden = logits[owners], self.hidden[owners]
        self.visible, self.positions = visible[owners], positions[owners, -1]  # [rows, slots], [rows]
        if self.rows_per_cache < width:
            self.cache.reorder_cache(owners)

    def step(self, tokens: Tensor | None) -> Tensor:
        if tokens is None:
            return self.first_logits
        shape = (len(tokens) // self.rows_per_cache, self.rows_per_cache)
        own_slot = torch.eye(shape[1], dtype=torch.bool, device=tokens.device).repeat(shape[0], 1)
        self.visible = torch.cat([self.visible, own_slot], 1)
        self.positions = self.positions + 1
        if self.rows_per_cache == 1:
            mask = self.visible.long()
        else:
            dtype = compute_dtype(self.generator.model.get_input_embeddings().weight)
            mask = additive_mask(self.visible, dtype).unflatten(0, shape)[:, None]
        return self._run(
            lambda states: states.flatten(0, 1), tokens.view(shape), self.positions.view(shape), mask
        )

    def reorder(self, rows: Tensor) -> None:
        if self.rows_per_cache == 1 or len(rows) < len(self.visible):
            self.cache.reorder_cache(rows[:: self.rows_per_cache] // self.rows_per_cache)
        self.visible, self.positions = self.visible[rows], self.positions[rows]

    def _run(
        self, select: Callable[[Tensor], Tensor], ids: Tensor, positions: Tensor, mask: Tensor
    ) -> Tensor:
        inputs = {"input_ids": ids, "attention_mask": mask, self.cache_name: self.cache}
        if self.takes_positions:
            inputs["position_ids"] = positions
        logits, self.hidden, output = self.generator.run(select, use_cache=True, **inputs)
        self.cache = output[self.cache_name]
        return logits
