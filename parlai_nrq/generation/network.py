"""T5, BART and Blenderbot as one transformer: a view of a transformers model's own modules and weights.

Activations are flat, [tokens, width]. Who attends to whom is the caller's business, so training and
decoding run the same layers.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from parlai_nrq.generation.lora import ADAPTER, has_adapter

Transform = Callable[[Tensor], Tensor]
Projection = Callable[[Tensor], Sequence[Tensor]]

MASKED = -30000.0  # Finite in every float type, so that no kernel meets infinity minus infinity.


def fused_attention(like: Tensor) -> AbstractContextManager[Any]:
    """On CUDA, any attention kernel but cuDNN's, which builds a new plan for every new shape."""
    if not like.is_cuda:
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """The type that a matrix product with `tensor` would have."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, MASKED)


class Linears:
    """Linear layers, with or without LoRA, that read the same input."""

    def __init__(self, *modules: Any) -> None:
        self.modules = modules

    def __call__(self, x: Tensor) -> list[Tensor]:
        x = x.to(compute_dtype(x))  # Autocast would make, and keep, one copy for each layer.
        return [self._apply(module, x) for module in self.modules]

    @property
    def drops_inputs(self) -> bool:
        """Whether LoRA's dropout is at work, so that no one matrix does what a layer does."""
        dropouts = [module.lora_dropout[ADAPTER] for module in self.modules if has_adapter(module)]
        return any(isinstance(dropout, nn.Dropout) and dropout.training for dropout in dropouts)

    def merged_weights(self) -> list[tuple[Tensor, Tensor | None]]:
        """Each layer's weight, with its adapter added, and its bias."""
        merged = []
        for module in self.modules:
            weight = module.weight
            if has_adapter(module):
                update = module.lora_B[ADAPTER].weight @ module.lora_A[ADAPTER].weight
                weight = weight.add(update.to(weight.dtype), alpha=module.scaling[ADAPTER])
            merged.append((weight, module.bias))
        return merged

    @staticmethod
    def _apply(module: Any, x: Tensor) -> Tensor:
        if not has_adapter(module):
            return module(x)
        # peft's own forward makes four more passes over the activations, to cast, scale and add.
        down = module.lora_A[ADAPTER].weight.to(x.dtype)
        up = module.lora_B[ADAPTER].weight.to(x.dtype)
        update = F.linear(module.lora_dropout[ADAPTER](x), down)
        return module.base_layer(x).addmm_(update, up.T, alpha=module.scaling[ADAPTER])


@dataclass
class Sublayer:
    """A residual branch: project in, mix, project out."""

    norm: Transform
    inward: Projection
    outward: Projection


@dataclass
class Layer:
    attention: Sublayer
    feed_forward: Sublayer
    cross_attention: Sublayer | None = None
    memory: Projection | None = None  # Encoder states to keys and values.


@dataclass
class Stack:
    """An encoder or a decoder."""

    embed: Callable[[Tensor, Tensor], Tensor]  # (ids, positions)
    layers: list[Layer]
    finish: Transform
    position_bias: Transform | None  # Key position minus query position, [...], to [..., heads].
    position_limit: int | None
    heads: int
    head_width: int
    scale: float
    norm_first: bool
    activation: Transform
    dropout: float
    attention_dropout: float
    activation_dropout: float

    def run_layer(
        self,
        layer: Layer,
        x: Tensor,
        attend_self: Callable[[Tensor, Tensor, Tensor], Tensor],
        attend_memory: Transform | None = None,
    ) -> Tensor:
        x = self._residual(layer.attention, x, attend_self)
        if layer.cross_attention and attend_memory:
            x = self._residual(layer.cross_attention, x, attend_memory)
        return self._residual(layer.feed_forward, x, self._activate)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        """Flat queries over keys and values of [sequences, heads, length, head width]. The result is flat."""
        queries = self.split_heads(query, len(key))
        with fused_attention(query):
            mixed = F.scaled_dot_product_attention(
                queries, key, value, mask, self.attention_dropout, scale=self.scale
            )
        return mixed.transpose(1, 2).reshape(query.shape)

    def split_heads(self, flat: Tensor, sequences: int) -> Tensor:
        return flat.view(sequences, -1, self.heads, self.head_width).transpose(1, 2)

    def _residual(self, branch: Sublayer, x: Tensor, mix: Callable[..., Tensor]) -> Tensor:
        (update,) = branch.outward(mix(*branch.inward(branch.norm(x) if self.norm_first else x)))
        x = x + _dropout(update, self.dropout)
        return x if self.norm_first else branch.norm(x)

    def _activate(self, x: Tensor, gate: Tensor | None = None) -> Tensor:
        x = self.activation(x)
        return _dropout(x if gate is None else x * gate, self.activation_dropout)


@dataclass
class Network:
    encoder: Stack
    decoder: Stack
    head: Projection
    head_scale: float = 1.0
    head_bias: Tensor | None = None

    def logits(self, hidden: Tensor) -> Tensor:
        (logits,) = self.head(hidden if self.head_scale == 1 else hidden * self.head_scale)
        return (logits if self.head_bias is None else logits + self.head_bias).float()


def view_network(model: Any) -> Network:
    """View `model` as it is now: in its present mode, with its present adapters."""
    config, head = model.config, Linears(model.lm_head)
    if config.model_type == "t5":
        # Only the first T5 rescales its output; flan-t5 and v1.1 must not.
        scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1.0
        return Network(
            _t5_stack(model.encoder, config), _t5_stack(model.decoder, config), head, head_scale=scale
        )
    encoder, decoder = _bart_stack(model.model.encoder, config), _bart_stack(model.model.decoder, config)
    return Network(encoder, decoder, head, head_bias=model.final_logits_bias)


def _dropout(x: Tensor, rate: float) -> Tensor:
    return F.dropout(x, rate) if rate else x


def _activation(name: str, module: Transform) -> Transform:
    # transformers spells gelu_new out as eight operations.
    fused: dict[str, Transform] = {"gelu_new": partial(F.gelu, approximate="tanh"), "relu": torch.relu_}
    return fused.get(name, module)


def _rms_norm(module: Any) -> Transform:
    weight, epsilon = module.weight, module.variance_epsilon
    return lambda x: torch.rms_norm(x, weight.shape, weight.to(x.dtype), epsilon)


def _layer_norm(module: nn.LayerNorm) -> Transform:
    weight, bias = module.weight, module.bias
    return lambda x: torch.layer_norm(x, weight.shape, weight, bias, module.eps)


def _t5_layer(block: Any) -> Layer:
    first, last = block.layer[0], block.layer[-1]
    own, dense = first.SelfAttention, last.DenseReluDense
    inward = Linears(dense.wi) if hasattr(dense, "wi") else Linears(dense.wi_0, dense.wi_1)
    layer = Layer(
        Sublayer(_rms_norm(first.layer_norm), Linears(own.q, own.k, own.v), Linears(own.o)),
        Sublayer(_rms_norm(last.layer_norm), inward, Linears(dense.wo)),
    )
    if block.is_decoder:
        cross = block.layer[1].EncDecAttention
        norm = _rms_norm(block.layer[1].layer_norm)
        layer.cross_attention = Sublayer(norm, Linears(cross.q), Linears(cross.o))
        layer.memory = Linears(cross.k, cross.v)
    return layer


def _t5_stack(stack: Any, config: Any) -> Stack:
    first = stack.block[0]
    attention = first.layer[0].SelfAttention
    rate = config.dropout_rate if stack.training else 0.0
    final_norm = _rms_norm(stack.final_layer_norm)

    def position_bias(distance: Tensor) -> Tensor:
        buckets = attention._relative_position_bucket(
            distance,
            bidirectional=not first.is_decoder,
            num_buckets=config.relative_attention_num_buckets,
            max_distance=config.relative_attention_max_distance,
        )
        return attention.relative_attention_bias(buckets)

    return Stack(
        embed=lambda ids, positions: _dropout(stack.embed_tokens(ids), rate),
        layers=[_t5_layer(block) for block in stack.block],
        finish=lambda x: _dropout(final_norm(x), rate),
        position_bias=position_bias,
        position_limit=None,
        heads=config.num_heads,
        head_width=config.d_kv,
        scale=1.0,
        norm_first=True,
        activation=_activation(config.dense_act_fn, first.layer[-1].DenseReluDense.act),
        dropout=rate,
        attention_dropout=rate,
        activation_dropout=rate,
    )


def _bart_layer(block: Any) -> Layer:
    own = block.self_attn
    inward = Linears(own.q_proj, own.k_proj, own.v_proj)
    layer = Layer(
        Sublayer(_layer_norm(block.self_attn_layer_norm), inward, Linears(own.out_proj)),
        Sublayer(_layer_norm(block.final_layer_norm), Linears(block.fc1), Linears(block.fc2)),
    )
    if cross := getattr(block, "encoder_attn", None):
        norm = _layer_norm(block.encoder_attn_layer_norm)
        layer.cross_attention = Sublayer(norm, Linears(cross.q_proj), Linears(cross.out_proj))
        layer.memory = Linears(cross.k_proj, cross.v_proj)
    return layer


def _bart_stack(stack: Any, config: Any) -> Stack:
    """BART normalises its embeddings and after each branch; Blenderbot before each branch and at the end."""
    first = stack.layers[0]
    norm_first = config.model_type == "blenderbot"
    norm = _layer_norm(stack.layer_norm if norm_first else stack.layernorm_embedding)
    rate = config.dropout if stack.training else 0.0

    def embed(ids: Tensor, positions: Tensor) -> Tensor:
        table = stack.embed_positions.weight[-config.max_position_embeddings :]  # BART's has two spare rows.
        x = stack.embed_tokens(ids) + F.embedding(positions, table)
        return _dropout(x if norm_first else norm(x), rate)

    return Stack(
        embed=embed,
        layers=[_bart_layer(block) for block in stack.layers],
        finish=norm if norm_first else lambda x: x,
        position_bias=None,
        position_limit=config.max_position_embeddings,
        heads=first.self_attn.num_heads,
        head_width=first.self_attn.head_dim,
        scale=first.self_attn.head_dim**-0.5,
        norm_first=norm_first,
        activation=_activation(config.activation_function, first.activation_fn),
        dropout=rate,
        attention_dropout=config.attention_dropout if stack.training else 0.0,
        activation_dropout=config.activation_dropout if stack.training else 0.0,
    )
