"""Lays sequences of many lengths out in a few rectangles, on the host, so that the device never waits."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

CPU_TOKENS = 1100


@dataclass(frozen=True)
class Block:
    """Sequences that are padded to one length and attended to in one call."""

    members: list[int]
    length: int

    @property
    def size(self) -> int:
        return len(self.members) * self.length


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def alignment(device: torch.device) -> int:
    """CUDA's fused attention copies any mask whose rows are not a multiple of 8 long."""
    return 8 if device.type == "cuda" else 1


def plan_blocks(lengths: Sequence[int], device: torch.device) -> list[Block]:
    """Group sequences, longest first. A block ends once its padding costs more than a new block would."""
    block_cost = 4096 if device.type == "cuda" else 24  # In padded tokens.
    blocks: list[Block] = []
    padding = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        length = round_up(lengths[index], alignment(device))
        if blocks:
            padding += blocks[-1].length - length
        if not blocks or padding > block_cost:
            blocks.append(Block([], length))
            padding = 0
        blocks[-1].members.append(index)
    return blocks


def runs(lengths: Sequence[int], device: torch.device) -> Iterator[slice]:
    """Consecutive sequences to work on at once. A GPU takes them all. On a CPU, the tensors of a thousand
    tokens reuse memory, where larger ones get fresh pages from the system, which is slow."""
    start, tokens = 0, 0
    for end, length in enumerate(lengths, 1):
        tokens += length
        if end == len(lengths) or (tokens >= CPU_TOKENS and device.type == "cpu"):
            yield slice(start, end)
            start, tokens = end, 0


def first_slots(blocks: Sequence[Block]) -> np.ndarray:
    """Where each sequence starts when the blocks are flattened one after another."""
    starts = np.empty(sum(len(block.members) for block in blocks), np.int64)
    offset = 0
    for block in blocks:
        starts[block.members] = offset + block.length * np.arange(len(block.members))
        offset += block.size
    return starts


def ranges(starts: Sequence[int] | np.ndarray, lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """`range(start, start + length)` for each pair, joined."""
    lengths = np.asarray(lengths, np.int64)
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def joined(sequences: Iterable[Iterable[int]]) -> np.ndarray:
    return np.array([value for sequence in sequences for value in sequence], np.int64)


def padded(sequences: Sequence[Sequence[int]], fill: int, length: int = 0, left: bool = False) -> np.ndarray:
    """A matrix with one sequence a row, at least `length` wide."""
    lengths = np.array([len(sequence) for sequence in sequences], np.int64)
    width = max(length, lengths.max(initial=0))
    matrix = np.full((len(sequences), width), fill, np.int64)
    starts = width * np.arange(len(sequences)) + (width - lengths if left else 0)
    matrix.reshape(-1)[ranges(starts, lengths)] = joined(sequences)
    return matrix


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to `device`. From pinned memory, the host does not wait for the work queued there."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
