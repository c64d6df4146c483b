"""Low-rank adapters (Hu et al. 2021), added to and merged into a transformers model in place."""

from typing import Any

import torch
from torch import Tensor, nn

from parlai_nrq.errors import NrqError

ADAPTER = "default"
HEADS = ("lm_head", "classifier", "pre_classifier", "score", "qa_outputs")


def add_lora(model: Any, rank: int, alpha: float | None = None, dropout: float = 0.0) -> None:
    """Adapt every linear layer but the output head, and freeze all else.

    The update is scaled by `alpha / rank`, and `alpha` defaults to `rank`. Adapters are float32 whatever the
    model is, because small updates vanish in 16 bits.
    """
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    if rank < 1:
        raise NrqError(f"The LoRA rank must be at least 1, not {rank}.")
    if any(has_adapter(module) for module in model.modules()):
        raise NrqError("The model already has LoRA adapters. Merge them before adding more.")
    head = model.get_output_embeddings()
    targets = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D) and module is not head and name.split(".")[0] not in HEADS
    }
    config = LoraConfig(
        r=rank,
        lora_alpha=rank if alpha is None else alpha,  # type: ignore[arg-type]
        lora_dropout=dropout,
        target_modules=list(targets),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in targets.values()),
    )
    inject_adapter_in_model(config, model, ADAPTER)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    model.train(model.training)  # New modules start in training mode.


def merge_lora(model: Any) -> None:
    """Fold the adapters into their weights and remove them. A model without adapters is left as it is."""
    for name, module in list(model.named_modules()):
        if has_adapter(module):
            module.merge()
            model.set_submodule(name, module.get_base_layer())
    vars(model).pop("peft_config", None)


@torch.no_grad()
def fold_adapters(model: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Add stored adapters to a plain model's weights. `merge_lora`'s result, without importing peft."""
    from transformers.pytorch_utils import Conv1D

    for name, down in tensors.items():
        path, found, _ = name.partition(".lora_A.")
        if found:
            layer: Any = model.get_submodule(path)
            up, device = tensors[name.replace(".lora_A.", ".lora_B.")], layer.weight.device
            update = up.to(device, torch.float32) @ down.to(device, torch.float32)
            layer.weight += update.T if isinstance(layer, Conv1D) else update


def has_adapter(module: nn.Module) -> bool:
    """Whether `module` is one of peft's LoRA layers. Importing peft to ask would take a second."""
    return "lora_A" in module._modules
