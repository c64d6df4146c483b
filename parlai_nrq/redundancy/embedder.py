"""Texts as unit vectors."""

from collections import OrderedDict
from collections.abc import Sequence
from threading import Lock

import torch
import torch.nn.functional as F
from torch import Tensor

from parlai_nrq.generation.hub import from_pretrained
from parlai_nrq.redundancy.encoder import TextEncoder, best_device
from parlai_nrq.weights import Weights
from parlai_nrq.zoo import find_weights

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# A chat is embedded once, however often it is checked. About 80 MB when full.
_REMEMBERED_TEXTS = 40_000


class Embedder(TextEncoder):
    """A Hugging Face sentence encoder. Call it with texts."""

    def __init__(self, name: str = SENTENCE_MODEL, device: torch.device | None = None) -> None:
        from transformers import AutoModel

        super().__init__(from_pretrained(AutoModel, name, dtype=torch.float32), self.load_tokenizer(name))
        self.to(device or best_device()).eval()
        # SimCSE keeps the sentence in its first token; sentence-transformers, in the mean.
        self._first_token = "simcse" in name.lower()
        self._known: OrderedDict[str, Tensor] = OrderedDict()
        self._lock = Lock()

    @classmethod
    def for_search(cls, model: str | Weights = "search", device: torch.device | None = None) -> "Embedder":
        """The encoder tuned to put a question near what answers it, even where they share no word."""
        weights = model if isinstance(model, Weights) else find_weights(model, "search")
        embedder = cls(weights.base, device)
        weights.merge_into(embedder.model)
        return embedder

    def vectors(self, batch: dict[str, Tensor]) -> Tensor:
        with self.autocast():
            states = self.model(**batch).last_hidden_state.float()
        pooled = states[:, 0] if self._first_token else (states * batch["attention_mask"][..., None]).sum(1)
        return F.normalize(pooled, dim=1)

    @torch.no_grad()
    def forward(self, texts: Sequence[str]) -> Tensor:
        with self._lock:
            if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
                # Cloned, so that one remembered row does not keep its whole batch alive.
                self._known.update(zip(new, map(torch.clone, self.run(self.vectors, new).cpu()), strict=True))
            for text in texts:
                self._known.move_to_end(text)
            vectors = [self._known[text] for text in texts]
            while len(self._known) > _REMEMBERED_TEXTS:
                self._known.popitem(last=False)
        return torch.stack(vectors) if vectors else torch.empty(0, 0)
