"""A chat's passages of facts hardly change from turn to turn, so a frozen encoder reads them once."""

from collections.abc import Callable
from threading import Lock

import torch
from torch import Tensor

from parlai_nrq.generation.generator import Passage


class PassageCache:
    """The encoder's states for the passages used most recently, up to `limit` bytes."""

    def __init__(self, limit: int = 2**27) -> None:
        self.limit, self.size = limit, 0
        self._states: dict[Passage, Tensor] = {}  # Oldest first.
        self._lock = Lock()

    def states(self, passages: list[Passage], encode: Callable[[list[Passage]], Tensor]) -> Tensor:
        """What `encode(passages)` returns for distinct passages: their states, end to end."""
        with self._lock:
            if new := [passage for passage in passages if passage not in self._states]:
                encoded = encode(new)
                self.size += encoded.nbytes
                parts = encoded.split([len(passage) for passage in new])
                self._states.update(zip(new, map(torch.clone, parts), strict=True))
            for passage in passages:
                self._states[passage] = self._states.pop(passage)
            states = torch.cat([self._states[passage] for passage in passages])
            while self.size > self.limit:
                self.size -= self._states.pop(next(iter(self._states))).nbytes
            return states
