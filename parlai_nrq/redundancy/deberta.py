"""DeBERTa's attention, sized for short inputs.

transformers scores each token against all 512 relative positions, from a copy of their table for every row
of the batch. A pair of sentences can reach only a fifth of them.
"""

import math
from types import MethodType
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from parlai_nrq.generation.network import fused_attention


def shorten_attention(model: nn.Module) -> None:
    """Speed up DeBERTa-v3's layers, with the same results. Any other model is left as it is."""
    for module in model.modules():
        shares_keys = getattr(module, "share_att_key", False) and module.relative_attention
        if shares_keys and sorted(module.pos_att_type) == ["c2p", "p2c"]:  # type: ignore[arg-type]
            module.forward = MethodType(_attend, module)


def _attend(
    layer: Any,
    states: Tensor,
    visible: Tensor,
    *_: Any,
    relative_pos: Tensor,
    rel_embeddings: Tensor,
    **__: Any,
) -> tuple[Tensor, None]:
    def heads(flat: Tensor) -> Tensor:
        return flat.unflatten(-1, (layer.num_attention_heads, -1)).transpose(-2, -3)

    query, key, value = (
        heads(project(states)) for project in (layer.query_proj, layer.key_proj, layer.value_proj)
    )
    length, span = states.size(1), layer.pos_ebd_size
    first = max(0, span - length + 1)
    table = layer.pos_dropout(rel_embeddings[first : min(2 * span, span + length)])
    index = ((relative_pos + span).clamp(0, 2 * span - 1) - first).expand(*query.shape[:3], length)
    scale = 1 / math.sqrt(3 * query.size(-1))
    to_position = (query @ heads(layer.key_proj(table) * scale).mT).gather(-1, index)
    from_position = (key @ heads(layer.query_proj(table) * scale).mT).gather(-1, index.mT).mT
    # Only keys are masked: what a padding token attends to is never read.
    bias = (to_position + from_position).masked_fill(~visible.bool().any(-2, keepdim=True), -math.inf)
    rate = layer.dropout.p if layer.training else 0.0
    with fused_attention(query):
        mixed = F.scaled_dot_product_attention(query, key, value, bias, rate, scale=scale)
    return mixed.transpose(1, 2).flatten(2), None
