"""Reads a ParlAI encoder-decoder, BlenderBot 2 included, into the matching transformers class."""

import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.errors import InputError
from parlai_nrq.generation.backbone import Backbone, Conventions, empty_model
from parlai_nrq.generation.parlai_dictionary import load_dictionary

# ParlAI's --variant: the transformers configuration, and its name for the norm outside the layers.
VARIANTS = {"prelayernorm": ("blenderbot", "layer_norm"), "bart": ("bart", "layernorm_embedding")}
# Options that would change the results, and that transformers has no place for.
REQUIRED_OPTIONS = {"n_segments": 0, "n_extra_positions": 0, "output_scaling": 1.0}
SHARED_NAMES = {
    "position_embeddings": "embed_positions",
    "attention": "self_attn",
    "self_attention": "self_attn",
    "encoder_attention": "encoder_attn",
    "lin1": "fc1",
    "lin2": "fc2",
    "norm1": "self_attn_layer_norm",
    "norm3": "final_layer_norm",
    **{f"{name}_lin": f"{name}_proj" for name in ("q", "k", "v", "out")},
}
SECOND_NORM = {"encoder": "final_layer_norm", "decoder": "encoder_attn_layer_norm"}
NEVER = -65504.0  # The lowest logit that every float type holds.


def load_parlai_model(path: Path, dtype: torch.dtype) -> Backbone:
    return convert_parlai_model(read_checkpoint(path).get("model", {}), path, dtype)


def convert_parlai_model(state: dict[str, Tensor], path: Path, dtype: torch.dtype) -> Backbone:
    """The .opt beside `path` decides the architecture, because a wrong guess would load without an error."""
    opt = _read_options(path)
    if "embeddings.weight" not in state:
        raise InputError(path, None, "is not a ParlAI transformer/generator, bart or BlenderBot 2 model")
    variant = opt.get("variant", "aiayn")
    if variant not in VARIANTS:
        raise InputError(path, None, f"has --variant {variant}; only {' and '.join(VARIANTS)} can be read")
    for name, required in REQUIRED_OPTIONS.items():
        if opt.get(name, required) != required:
            raise InputError(path, None, f"has {name} {opt[name]}; only {required} can be read")

    fused = any(name.startswith("seq2seq_encoder.") for name in state)
    is_bart = opt.get("generation_model") == "bart" if fused else "bart" in str(opt.get("model")).lower()
    tokenizer = load_dictionary(path, opt)
    start, end = tokenizer.bos_token_id, tokenizer.eos_token_id
    weights = _rename(state, variant)
    try:
        config = _configure(opt, weights, tokenizer)
    except KeyError as error:
        raise InputError(path, None, f"is not a whole encoder-decoder: it has no {error}") from error
    if len(tokenizer) > config.vocab_size:
        raise InputError(path, None, f"embeds {config.vocab_size} tokens, but its .dict has {len(tokenizer)}")

    if variant == "bart":
        for side in SECOND_NORM:  # transformers' BART starts its positions at row 2.
            name = f"model.{side}.embed_positions.weight"
            weights[name] = torch.nn.functional.pad(weights[name], (0, 0, 2, 0))
    weights["final_logits_bias"] = torch.zeros(1, config.vocab_size)
    if not fused and not is_bart:
        weights["final_logits_bias"][0, start] = NEVER  # Only transformer/generator bans its start token.
    model = empty_model(config, dtype)
    _load(model, weights, path)
    conventions = Conventions(
        pad_id=tokenizer.pad_token_id,
        end_id=end,
        max_positions=config.max_position_embeddings,
        turn_separator=opt.get("delimiter", "\n"),
        passage_prefix=(start,) if is_bart else (),
        passage_suffix=(end,) * (is_bart + (opt.get("history_add_global_end_token") is not None)),
        decoder_start=(end, start) if is_bart else (start,),
    )
    return Backbone(model, tokenizer, conventions, str(path))


def _read_options(model_file: Path) -> dict[str, Any]:
    path = Path(f"{model_file}.opt")
    try:
        opt = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(path, None, f"a ParlAI model needs its options file ({error.strerror})") from error
    except ValueError as error:
        raise InputError(path, getattr(error, "lineno", None), "is not valid JSON") from error
    if not isinstance(opt, dict):
        raise InputError(path, None, "is not a ParlAI options file")
    return opt


def _rename(state: dict[str, Tensor], variant: str) -> dict[str, Tensor]:
    """The generator's weights under transformers' names. BlenderBot 2's retrievers are left behind."""
    embeddings = state["embeddings.weight"]
    weights = {"model.shared.weight": embeddings, "lm_head.weight": embeddings}
    for name, tensor in state.items():
        if match := re.fullmatch(r"(?:seq2seq_)?(encoder|decoder)\.(.+)", name):
            side = match[1]
            names = SHARED_NAMES | {
                "embeddings": "embed_tokens",
                "norm_embeddings": VARIANTS[variant][1],
                "norm2": SECOND_NORM[side],
            }
            parts = [names.get(part, part) for part in match[2].split(".") if part != "ffn"]
            weights[".".join(["model", side, *parts])] = tensor
    return weights


def _configure(opt: dict[str, Any], weights: dict[str, Tensor], tokenizer: Any) -> Any:
    vocabulary, width = weights["model.shared.weight"].shape
    sides = {}
    for side in SECOND_NORM:
        layers = opt.get(f"n_{side}_layers", -1)
        sides[f"{side}_layers"] = layers if layers > 0 else opt["n_layers"]
        sides[f"{side}_attention_heads"] = opt["n_heads"]
        sides[f"{side}_ffn_dim"] = opt["ffn_size"]
    return transformers.AutoConfig.for_model(
        VARIANTS[opt["variant"]][0],
        vocab_size=vocabulary,
        d_model=width,
        max_position_embeddings=len(weights["model.encoder.embed_positions.weight"]),
        activation_function=opt.get("activation", "relu"),
        scale_embedding=opt.get("embeddings_scale", True),
        dropout=opt.get("dropout", 0.0),
        attention_dropout=opt.get("attention_dropout", 0.0),
        activation_dropout=opt.get("relu_dropout", 0.0),
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        decoder_start_token_id=tokenizer.bos_token_id,
        **sides,
    )


def _load(model: Any, weights: dict[str, Tensor], path: Path) -> None:
    expected = {name: tensor.shape for name, tensor in model.state_dict().items()}
    found = {name: tensor.shape for name, tensor in weights.items()}
    if faults := set(expected.items()) ^ set(found.items()):
        raise InputError(path, None, f"does not match its .opt, at {min(faults)[0]}")
    model.load_state_dict(weights)
