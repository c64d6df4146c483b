"""Linear layers laid out for the CPU's kernels. A decoding step is a few rows times all the weights."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Multiply = Callable[[Tensor], Tensor]

PACKED_ROWS = 10  # The number of rows that oneDNN chooses its layout for. It suits more rows too.
ONE_BEAM = range(7, 13)  # More rows than AVX2's registers take in one pass, and no more than two passes.
LARGE = 2**20  # Weights. Below this, a convolution's set-up costs what it saves.


class PackedLinear(nn.Module):
    """Stands in for an `nn.Linear` inside a transformers model."""

    def __init__(self, multiply: Multiply) -> None:
        super().__init__()
        self.forward = multiply
        self.weight = torch.empty(0)  # Some models look up its type.


def has_fbgemm() -> bool:
    return torch.backends.quantized.engine in ("x86", "fbgemm")


def fits_float16(weight: Tensor) -> bool:
    """Whether rounding to float16 would change nothing, as for weights read from a float16 file."""
    return all(torch.equal(part, part.half().float()) for part in (weight[:1], weight))


def pack_float32(weight: Tensor, bias: Tensor | None) -> Multiply:
    """`F.linear` rearranges the whole weight at every call. This does it once."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, PACKED_ROWS)
    linear = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: linear(x, packed, bias, "none", [], "")


def pays_on_many_rows() -> bool:
    """On AMD's AVX-512, `F.linear` runs at half of oneDNN's speed. On AVX2 it is the faster of the two."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def pack_linears(model: nn.Module) -> None:
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        layer: Any = model.get_submodule(name)
        model.set_submodule(name, PackedLinear(pack_float32(layer.weight, layer.bias)))


def pack_on_first_use(weight: Tensor, bias: Tensor | None) -> Multiply:
    """Packs for one chat's beams if that is what the first call holds, and for any rows otherwise."""
    chosen: Multiply | None = None

    def multiply(x: Tensor) -> Tensor:
        nonlocal chosen, weight
        if chosen is None:
            is_one_beam = x.ndim == 2 and len(x) in ONE_BEAM
            chosen = _pack_convolution(weight, bias, len(x)) if is_one_beam else pack_float32(weight, bias)
            weight = torch.empty(0)
        return chosen(x)

    return multiply


def _pack_convolution(weight: Tensor, bias: Tensor | None, rows: int) -> Multiply:
    """On AVX2 and ten rows, oneDNN's 1x1 convolution takes a fifth less time than its matrix product.

    Its layout holds for one shape alone, so any other number of rows goes through in tiles of that shape.
    """
    mkldnn, inputs = torch.ops.mkldnn, weight.shape[1]
    geometry = ([0, 0], [1, 1], [1, 1], 1)  # Padding, stride, dilation, groups.
    packed = mkldnn._reorder_convolution_weight(weight[..., None, None], *geometry, [1, inputs, 1, rows])

    def multiply(x: Tensor) -> Tensor:
        if len(x) != rows:
            tiles = F.pad(x, (0, 0, 0, -len(x) % rows if len(x) else rows)).split(rows)
            return torch.cat([convolve(tile) for tile in tiles])[: len(x)]
        return convolve(x)

    def convolve(x: Tensor) -> Tensor:
        image = x.view(1, 1, rows, inputs).permute(0, 3, 1, 2)
        y = mkldnn._convolution_pointwise.default(image, packed, bias, *geometry, "none", [], "")
        return y.permute(0, 2, 3, 1).reshape(rows, -1)

    return multiply


def suits_one_beam(weight: Tensor) -> bool:
    return weight.numel() > LARGE and torch.backends.cpu.get_cpu_capability() == "AVX2"


def pack_float16(weight: Tensor, bias: Tensor | None) -> Multiply:
    """Stores the weights in half the bytes. The arithmetic stays float32."""
    packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
    linear = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda x: linear(x, packed)


def pack_int8(weight: Tensor, bias: Tensor | None) -> Multiply:
    """Integer arithmetic, with a scale for each output and for each row, so that rows stay independent."""
    # Weights get 7 bits: with 8, AVX2's sums of two products overflow 16 bits.
    scales = _largest(weight)[:, 0].double() / 63
    with warnings.catch_warnings(action="ignore"):  # torch means to retire its quantised tensors.
        integers = torch.quantize_per_channel(weight, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
    packed = torch.ops.quantized.linear_prepack(integers, None)
    linear = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default

    def multiply(x: Tensor) -> Tensor:
        largest = _largest(x)
        y = linear(x / largest, 1 / 127, 128, packed).mul_(largest)
        return y if bias is None else y.add_(bias)

    return multiply


def _largest(x: Tensor) -> Tensor:
    return x.abs().amax(-1, keepdim=True).clamp_(min=1e-12)
