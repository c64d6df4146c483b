"""The pair classifier of section 4.2: does this statement answer this question?"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor, nn

from parlai_nrq.errors import NrqError
from parlai_nrq.generation import packing
from parlai_nrq.generation.hub import from_pretrained
from parlai_nrq.generation.lora import has_adapter
from parlai_nrq.redundancy.deberta import shorten_attention
from parlai_nrq.redundancy.encoder import TextEncoder, best_device
from parlai_nrq.redundancy.text import Ask, Statement
from parlai_nrq.weights import Weights, set_trainable

Pair = tuple[Ask, Statement]


class _Scorer(nn.Module):
    """Any encoder, with one logit read from its summary token."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder
        if getattr(encoder, "pooler", None) is not None:
            encoder.pooler = None
        width = encoder.config.hidden_size
        self.direction = nn.Parameter(torch.randn(width) / width)
        self.bias = nn.Parameter(torch.zeros(()))

    def get_output_embeddings(self) -> None:
        """There is no output head for LoRA to leave out."""

    def forward(self, batch: dict[str, Tensor], summary: int) -> Tensor:
        states = self.encoder(**batch).last_hidden_state[:, summary]
        return (states.float() * self.direction).sum(1) + self.bias


class Classifier(TextEncoder):
    model: _Scorer

    def __init__(self, weights: Weights, merged: bool = False) -> None:
        if (described := weights.description) is None:
            encoder = from_pretrained(transformers.AutoModel, weights.base, dtype=torch.float32)
            tokenizer = self.load_tokenizer(weights.base)
        else:
            encoder = transformers.AutoModel.from_config(
                transformers.AutoConfig.for_model(**described["config"])
            )
            tokenizer = transformers.PreTrainedTokenizerFast(
                tokenizer_object=Tokenizer.from_str(described["tokenizer"]), **described["tokenizer_options"]
            )
        if encoder.config.is_encoder_decoder or tokenizer.cls_token is None:
            raise NrqError(f"{weights.base} is not an encoder such as RoBERTa, DeBERTa or XLNet")
        super().__init__(_Scorer(encoder), tokenizer)
        (weights.merge_into if merged else weights.load_into)(self.model)
        shorten_attention(self.model)

    @classmethod
    def for_inference(cls, weights: Weights, device: torch.device | None = None) -> "Classifier":
        """It can no longer be trained, saved or moved."""
        classifier = cls(weights, merged=True).to(device or best_device()).eval().requires_grad_(False)
        if classifier.device.type == "cpu" and packing.pays_on_many_rows():
            packing.pack_linears(classifier.model)
        return classifier

    @classmethod
    def for_training(cls, weights: Weights, lora_rank: int) -> tuple["Classifier", Weights]:
        """The classifier to train, and the header to save it under."""
        classifier = cls(weights)
        whole = set_trainable(classifier.model, weights, lora_rank)
        classifier.model.direction.requires_grad = classifier.model.bias.requires_grad = True
        for module in filter(has_adapter, classifier.modules()):
            module.cast_input_dtype_enabled = False  # type: ignore[assignment]  # autocast would only undo it
        description = classifier._describe() if whole else None
        return classifier, replace(weights, lora_rank=lora_rank, tensors={}, description=description)

    def _describe(self) -> dict[str, Any]:
        tokenizer = self.tokenizer
        return {
            "config": json.loads(self.model.encoder.config.to_json_string(use_diff=False)),
            "tokenizer": tokenizer.backend_tokenizer.to_str(),
            "tokenizer_options": {
                **{role: str(token) for role, token in tokenizer.special_tokens_map.items()},
                "padding_side": tokenizer.padding_side,
                "model_input_names": list(tokenizer.model_input_names),
                "split_special_tokens": True,
            },
        }

    def forward(self, asks: Sequence[str], statements: Sequence[str]) -> Tensor:
        """A logit for each pair."""
        return self.run(self._logits, asks, statements)

    def _logits(self, batch: dict[str, Tensor]) -> Tensor:
        with self.autocast():
            # XLNet pads on the left and puts its summary token last.
            logits: Tensor = self.model(batch, -1 if self.tokenizer.padding_side == "left" else 0)
        return logits

    @torch.no_grad()
    def probabilities(self, pairs: Sequence[Pair]) -> list[float]:
        texts = [(str(ask), str(statement)) for ask, statement in pairs]
        if not (distinct := list(dict.fromkeys(texts))):
            return []
        scores = dict(zip(distinct, self(*zip(*distinct, strict=True)).sigmoid().tolist(), strict=True))
        return [scores[pair] for pair in texts]
