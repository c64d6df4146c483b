"""CTranslate2's time for one decoder step, with the weights of a Blenderbot model."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from timing import seconds

# CTranslate2 reads these once a process. Which is fastest depends on the CPU, so each is tried.
SETTINGS = {
    "default": {},
    "mkl": {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "0"},
    "mkl_packed": {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "1"},
}


def export(model: Any, folder: Path, positions: int) -> None:
    """Token `n` is named `str(n)`. Positions repeat, so that one input can be a whole memory."""
    from ctranslate2 import specs

    config = model.config
    layers = (config.encoder_layers, config.decoder_layers)
    spec = specs.TransformerSpec.from_config(layers, config.decoder_attention_heads, pre_norm=True)

    def copy(target: Any, *sources: Any) -> None:
        weight, bias = (
            torch.cat([getattr(each, name) for each in sources]).detach() for name in ("weight", "bias")
        )
        vars(target).update(
            {"gamma": weight, "beta": bias} if weight.ndim == 1 else {"weight": weight, "bias": bias}
        )

    for target, stack in ((spec.encoder, model.model.encoder), (spec.decoder, model.model.decoder)):
        embeddings = target.embeddings[0] if target is spec.encoder else target.embeddings
        embeddings.weight = stack.embed_tokens.weight.detach()
        table = stack.embed_positions.weight.detach()
        target.position_encodings.encodings = table[torch.arange(positions) % len(table)]
        target.scale_embeddings = config.scale_embedding
        copy(target.layer_norm, stack.layer_norm)
        for layer, block in zip(target.layer, stack.layers, strict=True):
            own = block.self_attn
            copy(layer.self_attention.layer_norm, block.self_attn_layer_norm)
            copy(layer.self_attention.linear[0], own.q_proj, own.k_proj, own.v_proj)
            copy(layer.self_attention.linear[1], own.out_proj)
            copy(layer.ffn.layer_norm, block.final_layer_norm)
            copy(layer.ffn.linear_0, block.fc1)
            copy(layer.ffn.linear_1, block.fc2)
            if cross := getattr(block, "encoder_attn", None):
                copy(layer.attention.layer_norm, block.encoder_attn_layer_norm)
                copy(layer.attention.linear[0], cross.q_proj)
                copy(layer.attention.linear[1], cross.k_proj, cross.v_proj)
                copy(layer.attention.linear[2], cross.out_proj)
    spec.decoder.projection.weight = model.lm_head.weight.detach()
    vocabulary = [str(token) for token in range(config.vocab_size)]
    spec.register_source_vocabulary(vocabulary)
    spec.register_target_vocabulary(vocabulary)
    spec.config.bos_token = spec.config.decoder_start_token = str(config.bos_token_id)
    spec.config.eos_token, spec.config.unk_token = str(config.eos_token_id), str(config.pad_token_id)
    spec.validate()
    spec.optimize(quantization="float32")
    folder.mkdir()
    spec.save(str(folder))


def time_settings(folder: Path, **job: Any) -> dict[str, dict[str, Any]]:
    """`measure` under each of SETTINGS that this build can run."""
    results = {}
    for name, variables in SETTINGS.items():
        child = subprocess.run(
            [sys.executable, __file__],
            input=json.dumps(job | {"folder": str(folder), "threads": torch.get_num_threads()}),
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            text=True,
            check=not variables,
        )
        if child.returncode == 0:
            results[name] = json.loads(child.stdout)
    return results


def measure(
    folder: str, threads: int, passages: list[list[int]], reply: list[int], beams: int, steps: int
) -> dict[str, Any]:
    """A step's time, and the log-probability of `reply` given one passage, which identifies the model."""
    import ctranslate2

    translator = ctranslate2.Translator(folder, compute_type="float32", intra_threads=threads)
    names = [[str(token) for token in ids] for ids in (reply, *passages)]
    memory = [token for passage in names[1:] for token in passage]

    def decode(length: int) -> None:
        translator.translate_batch(
            [memory],
            beam_size=beams,
            min_decoding_length=length,
            max_decoding_length=length,
            max_input_length=0,
        )

    log_probability = sum(translator.score_batch([names[1]], [names[0]])[0].log_probs)
    decode(2)
    whole, first = (seconds(partial(decode, length), repeats=3) for length in (steps, 1))
    return {"step": (whole - first) / (steps - 1), "log_probability": log_probability}


if __name__ == "__main__":
    print(json.dumps(measure(**json.load(sys.stdin))))
