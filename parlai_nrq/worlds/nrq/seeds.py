"""The openings that chats continue."""

from collections.abc import Sequence
from pathlib import Path

from parlai_nrq.chats import Chat, read_chats
from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import StrPath

OPENERS = Path(__file__).with_name("openers.jsonl")
"""Four short model-written openings."""


def read_seeds(paths: StrPath | Sequence[StrPath] | None = None) -> list[Chat]:
    """The chats in `paths`, or the bundled openings. Each has one or two speakers."""
    seeds = list(read_chats(paths or OPENERS))
    if not seeds:
        raise NrqError("--nrq-seeds holds no chats")
    for seed in seeds:
        speakers = len({turn.speaker for turn in seed.turns})
        if speakers not in (1, 2):
            cause = f"a seed needs one or two speakers, but chat {seed.id} has {speakers}"
            raise InputError(seed.source, None, cause)
    return seeds
