"""Irreversible set-up for a model that will not train again."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from parlai_nrq.errors import NrqError
from parlai_nrq.generation import packing
from parlai_nrq.generation.fusion import FusionGenerator
from parlai_nrq.generation.generator import Generator
from parlai_nrq.generation.lora import merge_lora
from parlai_nrq.generation.network import Linears, Projection, view_network
from parlai_nrq.generation.passage_cache import PassageCache

# Layers that causal models only ever call. Others, such as routers, may have their weights read directly.
CAUSAL_LAYERS = {f"{name}_proj" for name in ("q", "k", "v", "o", "qkv", "gate", "up", "gate_up", "down")}


def prepare_for_inference(generator: Generator, int8: bool = False, half: bool = False) -> None:
    """Merge LoRA, join the layers that share an input, then pack weights (CPU) or turn on graphs (CUDA).

    Call it once the generator is on its device and in its precision. It can then score and search, but can
    no longer be trained, saved or moved. Results do not change, except with the CPU's two options: `half`
    rounds the weights to float16, and `int8` multiplies in integers.
    """
    if generator.prepared:
        return
    packs = generator.device.type == "cpu" and generator.model.dtype == torch.float32
    if int8 and not (packs and packing.has_fbgemm()):
        raise NrqError("int8 needs a float32 model on an x86 CPU.")
    merge_lora(generator.model)
    generator.eval().requires_grad_(False)
    generator.prepared = True
    packer = Packer(packs, int8, half)
    if isinstance(generator, FusionGenerator):
        _prepare_fusion(generator, packer)
    else:
        _prepare_causal(generator.model, packer)
    if packs:
        generator.model.register_state_dict_pre_hook(_refuse_saving)
    if generator.device.type == "cuda":
        torch.cuda.empty_cache()


class Packer:
    """Chooses each layer's kernel."""

    def __init__(self, packs: bool, int8: bool, half: bool) -> None:
        self.packs, self.int8, self.half = packs, int8, half

    def pack(self, weight: Tensor, bias: Tensor | None, steps: bool, exact: bool) -> packing.Multiply | None:
        """`steps`: the layer runs at every step, on few rows. `exact`: int8 would cost it too much."""
        if not self.packs:
            return None
        if self.int8 and not exact:
            return packing.pack_int8(weight, bias)
        if packing.has_fbgemm() and (self.half or self.int8 or packing.fits_float16(weight)):
            return packing.pack_float16(weight, bias)
        if not (torch.backends.mkldnn.is_available() if steps else packing.pays_on_many_rows()):
            return None
        pack = packing.pack_on_first_use if packing.suits_one_beam(weight) else packing.pack_float32
        return pack(weight, bias)

    def join(self, linears: Projection, steps: bool, exact: bool = False) -> Projection:
        """One product for all of `linears`. Their own weights become views of it, or are freed."""
        assert isinstance(linears, Linears)
        modules = linears.modules
        sizes = [module.out_features for module in modules]
        weight = _concatenate([module.weight for module in modules])
        bias = None if modules[0].bias is None else _concatenate([module.bias for module in modules])
        packed = self.pack(weight, bias, steps, exact)
        if packed or len(modules) > 1:
            for module, part in zip(modules, weight.split(sizes), strict=True):
                module.weight = nn.Parameter(part.new_empty(0) if packed else part, requires_grad=False)
        multiply = packed or partial(F.linear, weight=weight, bias=bias)
        if len(modules) == 1:
            return lambda x: (multiply(x),)
        return lambda x: multiply(x).split_with_sizes(sizes, -1)


def _prepare_fusion(generator: FusionGenerator, packer: Packer) -> None:
    network = view_network(generator.model)
    for stack, steps in ((network.encoder, False), (network.decoder, True)):
        for layer in stack.layers:
            for branch in filter(None, (layer.attention, layer.cross_attention, layer.feed_forward)):
                branch.inward = packer.join(branch.inward, steps)
                # A few of the feed-forward activations dwarf the rest, which 8 bits would round to zero.
                branch.outward = packer.join(branch.outward, steps, exact=branch is layer.feed_forward)
            if layer.memory:
                layer.memory = packer.join(layer.memory, steps=False)
    network.head = packer.join(network.head, steps=True)
    generator.frozen_network = network
    generator.static_shapes = generator.device.type == "cuda"
    if generator.device.type == "cpu":  # A GPU encodes a batch faster than Python could look it up.
        generator.passage_cache = PassageCache()


def _prepare_causal(model: Any, packer: Packer) -> None:
    head = model.get_output_embeddings()
    names = [
        name
        for name, module in model.named_modules()
        if type(module) is nn.Linear and (module is head or name.rpartition(".")[2] in CAUSAL_LAYERS)
    ]
    for name in names:  # By name, so that each old weight is freed as its replacement is made.
        module = model.get_submodule(name)
        if packed := packer.pack(module.weight, module.bias, steps=True, exact=name.endswith("down_proj")):
            model.set_submodule(name, packing.PackedLinear(packed))


def _concatenate(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(tensors)) if len(tensors) > 1 else tensors[0].detach()


def _refuse_saving(*_: Any) -> None:
    raise NrqError("This model's weights were packed for inference, and can no longer be saved.")
