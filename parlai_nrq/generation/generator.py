"""What training and search ask of a model, whether it is an encoder-decoder or causal."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.backbone import Backbone
from parlai_nrq.generation.critic import Critic
from parlai_nrq.generation.layout import upload
from parlai_nrq.generation.veto import NAME as VETO
from parlai_nrq.generation.veto import Veto

Passage = tuple[int, ...]
Prompt = tuple[Passage, ...]


class Scored(NamedTuple):
    """One entry for each kept target token, in row order."""

    logits: Tensor  # [N, vocabulary], float32
    hidden: Tensor  # [N, width]: the last layer, at the step that predicts the token
    tokens: Tensor  # [N]
    rows: Tensor  # [N]
    doubt: Tensor | None = None  # [N]: the veto's logits, if the model has one
    penalty: Tensor | float = 0.0  # [N]: what the veto takes from each token's log-probability


@dataclass(frozen=True)
class Encoding:
    """The encoder's states for a set of distinct passages."""

    states: Tensor  # [tokens, width], without padding
    starts: dict[Passage, int]


@dataclass(frozen=True)
class Row:
    """A row that has something to score."""

    prompt: Prompt
    target: tuple[int, ...]
    kept: list[int]  # Positions in `target`, ascending.

    @property
    def prefix(self) -> tuple[int, ...]:
        """The target tokens that the decoder has to read."""
        return self.target[: self.kept[-1]] if self.kept else ()


class Decoder(Protocol):
    """A model part-way through a search. It has `options.width` adjacent rows for each request."""

    def step(self, tokens: Tensor | None) -> Tensor:
        """Read one token a row, [rows], or None to start. Return the next logits, [rows, vocabulary]."""

    def reorder(self, rows: Tensor) -> None:
        """Let row `i` continue old row `rows[i]`, of the same request. Finished requests may be left out."""


class HiddenStateDecoder(Decoder, Protocol):
    hidden: Tensor  # [rows, width]: the last layer at the last step.


class Generator(nn.Module, ABC):
    """Scores and writes replies.

    Set `checkpoint_activations` to trade a second forward pass for memory, and `freezes_encoder` to spare the
    encoder's backward pass.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.model = backbone.model
        self.critic: Critic | None = None
        self.checkpoint_activations = False
        self.freezes_encoder = False
        self.prepared = False  # By `prepare_for_inference`.
        self.train(self.model.training)

    @property
    def veto(self) -> Veto | None:
        return getattr(self.model, VETO, None)

    @property
    def device(self) -> torch.device:
        return self.model.get_input_embeddings().weight.device

    def forward(
        self,
        prompts: Sequence[Prompt],
        targets: Sequence[Sequence[int]],
        keep: Sequence[Sequence[bool] | None] | None = None,
        encoding: Encoding | None = None,
    ) -> Scored:
        """Teacher forcing. A target has its end token and no start token; `keep` picks the tokens to score.

        `encoding`, from `encode`, must cover every passage of `prompts`.
        """
        check_prompts(prompts)
        rows = [
            Row(prompt, tuple(target), _kept_positions(target, flags))
            for prompt, target, flags in zip(prompts, targets, keep or [None] * len(prompts), strict=True)
        ]
        # With nothing to score, one row still runs: DistributedDataParallel waits for every gradient.
        with self._own_precision():
            logits, hidden = self._score([row for row in rows if row.kept] or rows[:1], encoding)
        tokens = [row.target[position] for row in rows for position in row.kept]
        numbers = np.repeat(np.arange(len(rows)), [len(row.kept) for row in rows])
        scored = Scored(logits, hidden, *upload(np.array([tokens, numbers], np.int64), self.device))
        if self.veto is None:
            return scored
        doubt = self.veto(hidden)
        return scored._replace(doubt=doubt, penalty=self.veto.penalty(doubt))

    def encode(self, prompts: Sequence[Prompt]) -> Encoding | None:
        """Encode once for both `forward` and `search`. A causal model has no encoder, and returns None."""
        return None

    @contextmanager
    def inferring(self) -> Iterator[None]:
        """Switch off dropout and autograd for a while."""
        was_training = self.model.training
        if was_training:
            self.model.eval()
        try:
            with torch.inference_mode(), self._own_precision():
                yield
        finally:
            torch.clear_autocast_cache()  # Weights cast in here would get no gradient later.
            if was_training:
                self.model.train()

    def _own_precision(self) -> AbstractContextManager[Any]:
        """Packed weights and captured graphs have one precision, whatever the caller's autocast says."""
        return torch.autocast(self.device.type, enabled=False) if self.prepared else nullcontext()

    @abstractmethod
    def _score(self, rows: list[Row], encoding: Encoding | None) -> tuple[Tensor, Tensor]:
        """The logits and hidden states of the kept tokens."""

    @abstractmethod
    def room(self, prompt: Prompt) -> int | None:
        """How many tokens the model has positions for in its reply to `prompt`, if there is a limit."""

    @abstractmethod
    def decoding(
        self, prompts: Sequence[Prompt], width: int, steps: int, encoding: Encoding | None = None
    ) -> AbstractContextManager[HiddenStateDecoder]:
        """A decoder with `width` rows a prompt, good for `steps` steps. Use it inside `inferring`."""


def build_generator(backbone: Backbone) -> Generator:
    if backbone.is_causal:
        from parlai_nrq.generation.causal import CausalGenerator

        return CausalGenerator(backbone)
    from parlai_nrq.generation.fusion import FusionGenerator

    return FusionGenerator(backbone)


def check_prompts(prompts: Sequence[Prompt]) -> None:
    if not prompts or not all(any(prompt) for prompt in prompts):
        raise NrqError("There must be at least one prompt, and each must hold at least one token.")


def check_length(kind: str, length: int, limit: int | None) -> None:
    if limit is not None and length > limit:
        raise NrqError(f"A {kind} of {length} tokens is longer than the model's {limit} positions.")


def _kept_positions(target: Sequence[int], flags: Sequence[bool] | None) -> list[int]:
    if flags is None:
        return list(range(len(target)))
    if len(flags) != len(target):
        raise NrqError(f"A target of {len(target)} tokens came with {len(flags)} flags in `keep`.")
    return [position for position, flag in enumerate(flags) if flag]
