import copy

import pytest
import torch
import transformers

from parlai_nrq.redundancy.deberta import shorten_attention


def deberta(**changes):
    torch.manual_seed(0)
    settings = {
        "vocab_size": 50,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
        "initializer_range": 0.5,
        "max_position_embeddings": 64,
        "relative_attention": True,
        "position_buckets": 16,
        "pos_att_type": ["p2c", "c2p"],
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "position_biased_input": False,
    }
    return transformers.DebertaV2Model(transformers.DebertaV2Config(**settings | changes)).eval()


def patched(model):
    return sum("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize("buckets", [16, -1])
@pytest.mark.parametrize(
    "length", [1, 5, 9, 16, 17, 40, 100]
)  # past the exact, the bucketed and all positions
def test_states_and_gradients_equal_transformers_own(length, buckets):
    stock = deberta(position_buckets=buckets)
    shorten_attention(ours := copy.deepcopy(stock))
    assert patched(ours) == 2
    ids, direction = torch.randint(1, 50, (3, length)), torch.randn(16)
    real = torch.arange(length) < torch.tensor([length, (length + 1) // 2, 1])[:, None]
    results = []
    for model in (stock, ours):
        states = model(ids * real, attention_mask=real.long()).last_hidden_state[real]
        (states @ direction).mean().backward()
        results.append((states, {name: weight.grad for name, weight in model.named_parameters()}))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "changes", [{"share_att_key": False}, {"pos_att_type": ["c2p"]}, {"relative_attention": False}]
)
def test_other_kinds_of_attention_are_left_alone(changes):
    shorten_attention(model := deberta(**changes))
    assert not patched(model)
