"""Cross-attention that never projects the memory, for replies much shorter than it.

For one head, softmax(q (M K')') (M V') equals (softmax((q K) M') M) V', where ' transposes. The right side
projects the reply's few tokens instead of the memory's many, but attends at the model's full width. It is
the cheaper while a reply has fewer tokens than a head has dimensions.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from parlai_nrq.generation.generator import Row
from parlai_nrq.generation.network import Linears, Projection, Stack


def absorbing_pays(stack: Stack, rows: Sequence[Row], states: Tensor) -> bool:
    """Compare the multiplications of the two ways. A GPU does better with its fused attention regardless."""
    memory = stack.layers[0].memory
    if states.is_cuda or not isinstance(memory, Linears) or memory.drops_inputs:
        return False
    width, inner = states.shape[1], stack.heads * stack.head_width
    queries = [len(row.prefix) + 1 for row in rows]
    pairs = sum(count * sum(map(len, row.prompt)) for count, row in zip(queries, rows, strict=True))
    absorbed = pairs * stack.heads * width + sum(queries) * inner * width
    projected = pairs * inner + len(states) * inner * width
    return absorbed < projected


def attend_absorbed(
    stack: Stack, memories: list[Tensor], masks: list[Tensor], projection: Projection, query: Tensor
) -> Tensor:
    """Flat queries over blocks of memories, [sequences, keys, width], under [sequences, 1, queries, keys]."""
    assert isinstance(projection, Linears)
    heads, width = stack.heads, memories[0].shape[-1]
    (key_weight, key_bias), (value_weight, value_bias) = projection.merged_weights()
    query = query.view(-1, heads, stack.head_width) * stack.scale
    widened = torch.einsum("nhe,hed->nhd", query, key_weight.view(heads, -1, width))
    mixed, totals = [], []
    blocks = widened.split([len(mask) * mask.shape[2] for mask in masks])
    for queries, memory, mask in zip(blocks, memories, masks, strict=True):
        # A sequence is one row here, so all of its queries have the same mask.
        scores = torch.baddbmm(mask[:, 0, :1], queries.reshape(len(memory), -1, width), memory.mT)
        weights = scores.unflatten(1, (-1, heads)).softmax(-1)
        if stack.attention_dropout:
            weights = F.dropout(weights, stack.attention_dropout)
            totals.append(weights.sum(-1).view(-1, heads, 1))  # No longer 1, which the value's bias feels.
        mixed.append((weights.flatten(1, 2) @ memory).view(-1, heads, width))
    output = torch.einsum("nhd,hed->nhe", torch.cat(mixed), value_weight.view(heads, -1, width))
    if value_bias is not None and key_bias is not None:
        total = torch.cat(totals) if totals else 1
        # The key's bias cancels in the softmax, but DistributedDataParallel waits for its gradient.
        output = output + total * value_bias.view(heads, -1) + 0 * key_bias.view(heads, -1)
    return output.flatten(1)
