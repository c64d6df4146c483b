"""What the embedder and the classifier share: a pretrained encoder, run over texts in batches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from parlai_nrq.generation.hub import load_tokenizer

MAX_TOKENS = 192
# Small batches of like lengths waste least on padding; a GPU needs large ones to be busy.
_BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class TextEncoder(nn.Module):
    def __init__(self, model: nn.Module, tokenizer: Any) -> None:
        super().__init__()
        self.model, self.tokenizer = model, tokenizer

    @staticmethod
    def load_tokenizer(base: str) -> Any:
        # A user who types "[SEP]" has said "[SEP]".
        return load_tokenizer(base, split_special_tokens=True)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def tokenize(self, *texts: Sequence[str]) -> list[dict[str, list[int]]]:
        """One list of texts, or two to be read in pairs."""
        encoded = self.tokenizer(*map(list, texts), truncation=True, max_length=MAX_TOKENS)
        return [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]

    def pad(self, rows: Sequence[dict[str, list[int]]]) -> dict[str, Tensor]:
        padded = self.tokenizer.pad(list(rows), return_tensors="np")
        return {name: torch.from_numpy(ids).to(self.device) for name, ids in padded.items()}

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type == "cuda")

    def run(self, step: Callable[[dict[str, Tensor]], Tensor], *texts: Sequence[str]) -> Tensor:
        """`step`'s result for each text, in the texts' order."""
        rows = self.tokenize(*texts)
        order = sorted(range(len(rows)), key=lambda row: -len(rows[row]["input_ids"]))
        results, start = [], 0
        while start < len(order):
            size = max(1, _BATCH_TOKENS[self.device.type] // len(rows[order[start]]["input_ids"]))
            results.append(step(self.pad([rows[row] for row in order[start : start + size]])))
            start += size
        return torch.cat(results).float()[torch.tensor(order).argsort()]
