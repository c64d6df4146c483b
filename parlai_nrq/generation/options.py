"""What a search is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.generator import Prompt

METHODS = ("greedy", "beam", "topk", "nucleus", "contrastive")
BANNED = -1e20  # Finite, so that a row with every token banned yields no NaN.


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    context: Sequence[int] = ()  # Its n-grams are not repeated, under `context_block_ngram`.
    blocked: Sequence[Sequence[int]] = ()  # Token sequences never to produce.
    seed: int = 0
    history: Sequence[Tensor] = ()  # For contrastive decoding: `represent_turns` of the earlier turns.
    told: Sequence[Sequence[int]] = ()  # For a critic: each thing that the partner has told.


class Hypothesis(NamedTuple):
    tokens: tuple[int, ...]  # No start or end token.
    score: float  # The log-probability, over the length penalty.


@dataclass(frozen=True)
class SearchOptions:
    """The settings mean what ParlAI's flags mean."""

    method: str = "greedy"
    beam_size: int = 1  # Beams, or samples. Greedy and contrastive search give one reply whatever it is.
    min_length: int = 0  # Tokens before the end token.
    max_length: int = 128  # Tokens with the end token.
    block_ngram: int = -1
    context_block_ngram: int = -1
    length_penalty: float = 0.65
    top_k: int = 10  # For top-k sampling, and contrastive search's candidates.
    top_p: float = 0.9
    temperature: float = 1.0
    alpha: float = 0.4  # Contrastive search's weight on the degeneration penalty.
    force_question: bool = False
    critic_weight: float = 3.0

    def __post_init__(self) -> None:
        rules = {
            "method": (self.method in METHODS, f"one of {', '.join(METHODS)}"),
            "beam_size": (self.beam_size >= 1, "at least 1"),
            "max_length": (self.max_length >= 1, "at least 1"),
            "top_k": (self.top_k >= 1, "at least 1"),
            "top_p": (0 < self.top_p <= 1, "above 0 and at most 1"),
            "temperature": (self.temperature > 0, "above 0"),
            "alpha": (0 <= self.alpha <= 1, "from 0 to 1"),
            "critic_weight": (0 <= self.critic_weight <= 1000, "from 0 to 1000"),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise NrqError(f"The search's {name} must be {rule}, not {getattr(self, name)}.")
        if self.force_question and self.max_length < 3:
            raise NrqError(f"A forced question needs a max_length of at least 3, not {self.max_length}.")

    @property
    def hypotheses(self) -> int:
        """How many hypotheses a request has under way."""
        return 1 if self.method in ("greedy", "contrastive") else self.beam_size

    @property
    def width(self) -> int:
        """How many rows the decoder runs for a request."""
        return self.top_k if self.method == "contrastive" else self.hypotheses
