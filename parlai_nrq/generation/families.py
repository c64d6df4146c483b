"""Finds rows that can attend to one memory: a reply under several variants of its facts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from parlai_nrq.generation.generator import Encoding, Passage, Prompt, Row
from parlai_nrq.generation.layout import ranges

MAX_ROWS = 31  # One bit of an int32 each.
MAX_TOKENS = 512  # A family's self-attention is quadratic in its tokens.
MAX_GROWTH = 1.6  # A family's memory, over one row's.


@dataclass
class Family:
    """Rows laid end to end in the decoder, over the union of their passages."""

    rows: list[int] = field(default_factory=list)
    length: int = 0
    # Bit r is set if the r-th row sees the passage. A passage that a row holds twice has two entries.
    readers: dict[tuple[Passage, int], int] = field(default_factory=dict)

    @property
    def memory_length(self) -> int:
        return sum(len(passage) for passage, _ in self.readers)

    def add(self, row: int, entries: list[tuple[Passage, int]], length: int) -> None:
        for entry in entries:
            self.readers[entry] = self.readers.get(entry, 0) | 1 << len(self.rows)
        self.rows.append(row)
        self.length += length

    def suits(self, entries: list[tuple[Passage, int]], length: int) -> bool:
        """Whether there is room for a row, and it would not attend to much that is masked from it."""
        if len(self.rows) == MAX_ROWS or self.length + length > MAX_TOKENS:
            return False
        own = sum(len(passage) for passage, _ in entries)
        new = sum(len(entry[0]) for entry in entries if entry not in self.readers)
        return self.memory_length + new <= MAX_GROWTH * own


def find_families(rows: Sequence[Row], lengths: Sequence[int]) -> list[Family]:
    """Group rows that have the same target and much the same passages. `lengths` are the decoder's."""
    families: list[Family] = []
    latest: dict[tuple[int, ...], Family] = {}
    for index, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        entries = _entries(row.prompt)
        family = latest.get(row.target)
        if family is None or not family.suits(entries, length):
            family = latest[row.target] = Family()
            families.append(family)
        family.add(index, entries, length)
    return families


def lay_out_memories(
    families: Sequence[Family], encoding: Encoding, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each of [families, length] slots, its token in `encoding` and the bits of the rows that see it."""
    passages = [passage for family in families for passage, _ in family.readers]
    sizes = [len(passage) for passage in passages]
    slots = ranges(length * np.arange(len(families)), [family.memory_length for family in families])
    # Padding points all over the encoding: on one token, the backward pass's atomic adds would queue.
    tokens = np.arange(len(families) * length) % len(encoding.states)
    tokens[slots] = ranges([encoding.starts[passage] for passage in passages], sizes)
    readers = np.zeros(len(tokens), np.int32)
    readers[slots] = np.repeat([bits for family in families for bits in family.readers.values()], sizes)
    return tokens, readers.reshape(len(families), length)


def lone_family(prompt: Prompt, row: int = 0, length: int = 0) -> Family:
    family = Family()
    family.add(row, _entries(prompt), length)
    return family


def _entries(prompt: Prompt) -> list[tuple[Passage, int]]:
    return [(passage, copy) for passage, count in Counter(prompt).items() if passage for copy in range(count)]
