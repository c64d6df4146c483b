from dataclasses import replace

import pytest
import torch
import transformers

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.lora import add_lora, merge_lora
from parlai_nrq.weights import Weights, snapshot


def gpt2_or_llama(family, dtype=torch.float32):
    """GPT-2 stores its layers transposed."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, vocab_size=9, bos_token_id=1, eos_token_id=2, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)


def trained(family, description=None):
    add_lora(model := gpt2_or_llama(family), 2)
    weights = snapshot(model, Weights("chat", family, 2, description=description))
    return replace(weights, tensors={name: torch.randn_like(t).half() for name, t in weights.tensors.items()})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("description", [None, {}])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_merging_equals_pefts(family, description, dtype):
    weights = trained(family, description)
    ours, pefts = gpt2_or_llama(family, dtype), gpt2_or_llama(family, dtype)
    weights.merge_into(ours)
    weights.load_into(pefts)
    merge_lora(pefts)
    torch.testing.assert_close(ours.state_dict(), pefts.state_dict(), rtol=0, atol=0)


def test_another_models_adapter_is_refused():
    with pytest.raises(NrqError, match="does not fit gpt2"):
        trained("gpt2").merge_into(gpt2_or_llama("llama"))
