"""Keeping a growing list's vectors, so that a long chat costs no more a turn than a short one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Embed = Callable[[Sequence[str]], Tensor]


class Index:
    def __init__(self) -> None:
        self._items: list[object] = []
        self._embed: Embed | None = None
        self._buffer = torch.empty(0, 0)

    @torch.inference_mode()
    def of(self, items: Sequence[object], embed: Embed) -> Tensor:
        """A vector for each item's text. If the list has only grown, only its new items are embedded."""
        items, known = list(items), len(self._items)
        if embed != self._embed or items[:known] != self._items:
            known = 0
        if known < len(items):
            new = embed([str(item) for item in items[known:]])
            if not known or len(items) > len(self._buffer):
                old, self._buffer = self._buffer, new.new_empty(2 * len(items), new.size(1))
                self._buffer[:known] = old[:known] if known else 0
            self._buffer[known : len(items)] = new
        self._items, self._embed = items, embed
        return self._buffer[: len(items)]
