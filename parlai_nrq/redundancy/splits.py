"""Splitting data by dialogue, so that nothing held out shares one with training."""

import hashlib
import math
from collections.abc import Iterable

from parlai_nrq.errors import NrqError


def assign_splits(ids: Iterable[str], held_out: float) -> dict[str, str]:
    """The split of each id: a share `held_out` is valid, and as many are test. Order does not matter."""
    if not 0 <= held_out < 0.5:
        raise NrqError(f"the held-out share must be at least 0 and under 0.5, not {held_out}")
    shuffled = sorted(set(ids), key=lambda id: hashlib.sha256(f"split:{id}".encode()).digest())
    count = min(math.ceil(len(shuffled) * held_out), (len(shuffled) - 1) // 2)
    return {
        id: "test" if at < count else "valid" if at < 2 * count else "train" for at, id in enumerate(shuffled)
    }
