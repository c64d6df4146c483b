"""Irreversible set-up for a model that will not train again."""

from parlai_nrq.generation.fusion import FusionGenerator
from parlai_nrq.generation.generator import Generator
from parlai_nrq.generation.lora import merge_lora
from parlai_nrq.generation.network import view_network


def prepare_for_inference(generator: Generator, int8: bool = False) -> None:
    """Call this once the generator is on its device and in its precision."""
    merge_lora(generator.model)
    generator.eval().requires_grad_(False)
    if isinstance(generator, FusionGenerator):
        generator.frozen_network = view_network(generator.model)
        generator.static_shapes = generator.device.type == "cuda"
