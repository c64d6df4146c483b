"""From stored weights to a generator on its device."""

from dataclasses import replace

import torch

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.backbone import Backbone, load_backbone
from parlai_nrq.generation.critic import NAME as CRITIC
from parlai_nrq.generation.critic import Critic
from parlai_nrq.generation.generator import Generator, build_generator
from parlai_nrq.generation.speed import prepare_for_inference
from parlai_nrq.generation.veto import NAME as VETO
from parlai_nrq.generation.veto import add_veto, holds_veto
from parlai_nrq.weights import Weights, set_trainable, snapshot

PRECISIONS = ("auto", "fp32", "bf16", "int8")


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if precision == "bf16" or (precision == "auto" and native) else torch.float32


def _open_backbone(weights: Weights, dtype: torch.dtype) -> Backbone:
    """The architecture, with the base's weights unless `weights` holds them all."""
    if weights.description is None:
        backbone = load_backbone(weights.base, dtype)
    else:
        backbone = Backbone.from_description(weights.description, dtype)
    if holds_veto(weights.tensors):
        add_veto(backbone.model)
    return backbone


def _without_critic(weights: Weights) -> Weights:
    own = {name: tensor for name, tensor in weights.tensors.items() if not name.startswith(f"{CRITIC}.")}
    return replace(weights, tensors=own)


def with_critic(weights: Weights, critic: Critic | None) -> Weights:
    """`weights`, with `critic` in the place of any that they hold."""
    added = critic.state_dict(prefix=f"{CRITIC}.") if critic else {}
    return replace(weights, tensors=_without_critic(weights).tensors | added)


def _build(backbone: Backbone, weights: Weights) -> Generator:
    """The critic stays outside the transformers model, where LoRA, packing and bf16 would reach it."""
    generator, prefix = build_generator(backbone), f"{CRITIC}."
    if stored := {n.removeprefix(prefix): t for n, t in weights.tensors.items() if n.startswith(prefix)}:
        generator.critic = Critic(backbone.model.get_input_embeddings()).requires_grad_(False)
        try:
            generator.critic.load_state_dict(stored)
        except RuntimeError as error:
            raise NrqError(f"the stored critic does not fit {weights.base}") from error
    return generator


def open_for_inference(weights: Weights, device: torch.device, precision: str = "auto") -> Generator:
    backbone = _open_backbone(weights, compute_dtype(precision, device))
    _without_critic(weights).merge_into(backbone.model.to(device))
    generator = _build(backbone, weights).to(device).eval()
    prepare_for_inference(generator, int8=precision == "int8", half=precision == "auto")
    return generator


def open_for_training(
    weights: Weights, device: torch.device, precision: str, lora_rank: int, veto: bool = False
) -> tuple[Generator, Weights]:
    """The generator to train, with LoRA or (at rank 0) in full, and the header to save it under."""
    # Trained weights stay fp32: small updates vanish in bf16.
    backbone = _open_backbone(weights, compute_dtype(precision, device) if lora_rank else torch.float32)
    _without_critic(weights).load_into(backbone.model)
    whole = set_trainable(backbone.model, weights, lora_rank)
    if veto or holds_veto(weights.tensors):
        add_veto(backbone.model)
        backbone.model.get_submodule(VETO).requires_grad_(True)  # Adding LoRA froze it.
    header = replace(
        weights, lora_rank=lora_rank, tensors={}, description=backbone.describe() if whole else None
    )
    return _build(backbone, weights).to(device), header


def standalone(weights: Weights) -> Weights:
    """The same model, in a form that opens without its base where that is a local file or folder."""
    if weights.description is not None or not weights.has_local_base:
        return weights
    generator, header = open_for_training(weights, torch.device("cpu"), "fp32", weights.lora_rank)
    return with_critic(snapshot(generator.model, header), generator.critic)
