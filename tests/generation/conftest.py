import random

import pytest
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, Tokenizer

from parlai_nrq.generation.backbone import Backbone, conventions_of
from parlai_nrq.generation.generator import build_generator
from parlai_nrq.generation.lora import add_lora
from parlai_nrq.generation.search import Request

SENTENCES = [
    "Yes. What do you do for a living? I teach. How is your dog? She is well!",
    "Yes. Where do you live? Yes. Why not? I like to cook, and I have two cats.",
]
IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BART = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "max_position_embeddings": 64,
    "dropout": 0.0,
    "init_std": 0.2,
}
T5 = {
    "d_model": 32,
    "d_kv": 8,
    "d_ff": 48,
    "num_layers": 2,
    "num_heads": 3,
    "dropout_rate": 0.0,
    "decoder_start_token_id": 0,
}
LLAMA = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
}
MODELS = {
    "t5": ("t5", T5),
    "flan": ("t5", T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "bart": ("bart", BART | {"decoder_start_token_id": 2}),
    "blenderbot": ("blenderbot", BART | {"scale_embedding": True, "decoder_start_token_id": 1}),
    "llama": ("llama", LLAMA),
    "windowed": ("mistral", LLAMA | {"sliding_window": 12}),
    "gpt2": (
        "gpt2",
        {
            "n_embd": 32,
            "n_layer": 2,
            "n_head": 4,
            "initializer_range": 0.2,
            "resid_pdrop": 0,
            "embd_pdrop": 0,
            "attn_pdrop": 0,
        },
    ),
}


@pytest.fixture(scope="session")
def tiny_tokenizer():
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(
        SENTENCES * 2, 400, special_tokens=["<pad>", "<s>", "</s>"], show_progress=False
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(trained.to_str()),
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
    )


@pytest.fixture
def tiny(tiny_tokenizer):
    """Builds a random generator. `eager_to_end` raises its end token's logit, so that replies do end."""

    def build(name, eager_to_end=0.0, lora=False, dtype=torch.float32, **overrides):
        model_type, settings = MODELS[name]
        config = transformers.AutoConfig.for_model(
            model_type, vocab_size=len(tiny_tokenizer), **IDS | settings | overrides
        )
        torch.manual_seed(0)
        causal = not config.is_encoder_decoder
        auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForSeq2SeqLM
        model = auto.from_config(config).eval()
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.ndim == 1:  # Norms and biases start alike, which would hide a mix-up.
                    parameter.add_(torch.randn_like(parameter), alpha=0.1)
        if name == "flan":
            model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight))
        if eager_to_end:
            model.lm_head.bias = torch.nn.Parameter(torch.eye(config.vocab_size)[2] * eager_to_end)
        model.to(dtype)
        if lora:
            add_lora(model, rank=2, alpha=6)
            for key, parameter in model.named_parameters():
                if "lora_B" in key:
                    torch.nn.init.normal_(parameter, std=0.05)
        return build_generator(Backbone(model, tiny_tokenizer, conventions_of(config, tiny_tokenizer)))

    return build


@pytest.fixture
def tokens():
    """Draws a tuple of ordinary token ids, of a length within the given bounds."""
    rng = random.Random(0)
    return lambda least, most=None: tuple(rng.choices(range(3, 259), k=rng.randint(least, most or least)))


@pytest.fixture
def batch(tokens):
    """Replies under several variants of their facts, with every kind of `keep`."""
    common = tokens(6)
    prompts, targets, keep = [], [], []
    for variants in (1, 4, 2, 3):
        context, fact, target = tokens(20, 40), tokens(3, 9), (*tokens(4, 12), 2)
        for variant in range(variants):
            prompts.append((context, fact, common, tokens(2, 9), *[fact] * (variant == 2)))
            targets.append(target)
            keep.append([1 < position < 5 - variant for position in range(len(target))] if variant else None)
    return prompts, targets, keep


@pytest.fixture
def requests(tokens):
    prompts = [(tokens(5, 20), *(tokens(3, 8) for _ in range(facts))) for facts in (0, 1, 40, 2, 3)]
    return [
        Request(prompt, context=prompt[0], seed=seed, history=[torch.randn(seed, 32)])
        for seed, prompt in enumerate(prompts)
    ]


@pytest.fixture
def reference():
    """The logits and last states that predict a target, from transformers' own pass over one unpadded row."""

    def run(generator, prompt, target):
        model, start = generator.model, generator.backbone.decoder_start
        as_batch = lambda ids: torch.tensor([ids], device=generator.device)  # noqa: E731
        if generator.backbone.is_causal:
            output = model(as_batch(sum(prompt, ()) + tuple(target[:-1])), output_hidden_states=True)
            states = output.hidden_states
        else:
            memory = torch.cat([model.get_encoder()(as_batch(passage))[0] for passage in prompt], 1)
            inputs = as_batch(start + tuple(target[:-1]))
            output = model(encoder_outputs=(memory,), decoder_input_ids=inputs, output_hidden_states=True)
            states = output.decoder_hidden_states
        return output.logits[0, -len(target) :], states[-1][0, -len(target) :]

    return run
