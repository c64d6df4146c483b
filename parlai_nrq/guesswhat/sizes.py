"""The players' sizes. Each is also a flag of its agent. The defaults are those of Shekhar et al. 2019."""

from dataclasses import dataclass, field, fields
from typing import Any

from parlai_nrq.errors import NrqError


def _size(default: float, help: str, least: float = 1, most: float = 1 << 16) -> Any:
    return field(default=default, metadata={"help": help, "range": (least, most)})


@dataclass(frozen=True)
class _Sizes:
    def __post_init__(self) -> None:
        for size in fields(self):
            least, most = size.metadata["range"]
            if not least <= getattr(self, size.name) <= most:
                raise NrqError(f"--{size.name.replace('_', '-')} must lie between {least} and {most}")


@dataclass(frozen=True)
class OracleSizes(_Sizes):
    embedding_size: int = _size(300, "Of a word.")
    hidden_size: int = _size(512, "Of the LSTM that reads the question.")
    category_size: int = _size(512, "Of a category's embedding.")
    first_layer_size: int = _size(1024, "Of the first hidden layer.")
    second_layer_size: int = _size(128, "Of the second hidden layer.")
    categories: int = _size(91, "One more than the highest category id.")


@dataclass(frozen=True)
class GdseSizes(_Sizes):
    embedding_size: int = _size(512, "Of a word, in the encoder and in the question generator.")
    encoder_size: int = _size(1024, "Of the LSTM that reads the dialogue.")
    state_size: int = _size(512, "Of the dialogue state, the generator's LSTM and the guesser's layers.")
    category_size: int = _size(256, "Of a category's embedding.")
    image_vector_size: int = _size(2048, "Of an image vector.")
    image_dropout: float = _size(0.5, "On the image vector; there is no other.", 0, 1)
    categories: int = _size(91, "One more than the highest category id.")
    answer_model_size: int = _size(0, "Of the questioner's own model of the answers. GDSE has none.", 0)
