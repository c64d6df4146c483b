"""Trained weights as this package stores them, in a model file or in the zoo."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.errors import InputError, NrqError, check_version
from parlai_nrq.files import StrPath
from parlai_nrq.generation.lora import add_lora, fold_adapters, merge_lora

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Weights:
    kind: str
    """What the model does: chat, facts, classifier or search."""
    base: str
    """The pretrained model that it started from."""
    lora_rank: int = 0
    tensors: dict[str, Tensor] = field(default_factory=dict)
    """All of the model's tensors if it has a `description`; otherwise those that differ from the base."""
    description: dict[str, Any] | None = None
    """The architecture and tokenizer, where the file must open without its base."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What the weights depend on, such as the layout of the input or the threshold."""

    @property
    def has_local_base(self) -> bool:
        """A local path may move or be overwritten, so a saved model must not lean on it."""
        return Path(self.base).expanduser().exists()

    def to_checkpoint(self) -> dict[str, Any]:
        header = {name: value for name, value in vars(self).items() if name != "tensors"}
        return {"model": self.tensors, "nrq": {"version": FORMAT_VERSION, **header}}

    @classmethod
    def from_checkpoint(cls, states: dict[str, Any], path: StrPath, kind: str) -> "Weights":
        if "nrq" not in states:
            raise InputError(path, None, f"is not a parlai_nrq {kind} model")
        header = dict(states["nrq"])
        check_version(header.pop("version"), FORMAT_VERSION, path)
        if header["kind"] != kind:
            raise InputError(path, None, f"is a {header['kind']} model, but a {kind} model is needed")
        return cls(tensors=states["model"], **header)

    def load_into(self, model: nn.Module) -> None:
        """Turn a fresh copy of the base into the trained model."""
        if self.lora_rank:
            add_lora(model, self.lora_rank)
        self._load(model, self.tensors)

    def merge_into(self, model: nn.Module) -> None:
        """The same, for a model that will not train: any adapter is folded into its weights."""
        plain = {name.replace(".base_layer.", "."): tensor for name, tensor in self.tensors.items()}
        self._load(model, {name: tensor for name, tensor in plain.items() if ".lora_" not in name})
        try:
            fold_adapters(model, self.tensors)
        except (AttributeError, KeyError, RuntimeError) as error:
            raise NrqError(f"the stored adapter does not fit {self.base}") from error

    def matches(self, other: "Weights") -> bool:
        """Whether both are one model. A shipped adapter matches the model file that it was rounded from."""
        return (self.base, self.tensors.keys()) == (other.base, other.tensors.keys()) and all(
            tensor.shape == other.tensors[name].shape
            and tensor.float().allclose(other.tensors[name].float(), rtol=1e-2, atol=1e-6)
            for name, tensor in self.tensors.items()
        )

    def _load(self, model: nn.Module, tensors: dict[str, Tensor]) -> None:
        try:
            _, unexpected = model.load_state_dict(tensors, strict=self.description is not None)
        except RuntimeError as error:
            raise NrqError(f"the stored weights do not fit {self.base}") from error
        if unexpected:
            raise NrqError(f"the stored weights do not fit {self.base}, which has no {unexpected[0]}")


def set_trainable(model: nn.Module, start: Weights, lora_rank: int) -> bool:
    """Make a model that holds `start` train with LoRA, or at rank 0 in full.

    Returns whether every tensor must be saved, because an adapter over a published base cannot hold it.
    """
    if lora_rank < 0:
        raise NrqError(f"--lora-rank must be at least 0, not {lora_rank}")
    if lora_rank != start.lora_rank:
        merge_lora(model)
        model.requires_grad_(True)
        if lora_rank:
            add_lora(model, lora_rank)
    changed_base = lora_rank == 0 or start.description is not None or start.lora_rank not in (0, lora_rank)
    return changed_base or start.has_local_base


def snapshot(model: nn.Module, header: Weights) -> Weights:
    """The model's weights under `header`: all of them if it has a description, or else the trained ones."""
    trained = {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}
    return replace(header, tensors=trained if header.description is None else model.state_dict())


def read_weights(path: StrPath, kind: str) -> Weights:
    return Weights.from_checkpoint(read_checkpoint(path), path, kind)
