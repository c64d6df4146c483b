"""A conversation, whatever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

USER = "user"
ASSISTANT = "assistant"


@dataclass(frozen=True, slots=True)
class Turn:
    speaker: str
    text: str
    index: int
    """The message's number in its chat, from 0. System and tool messages count, but are not turns."""
    facts: tuple[str, ...] | None = None
    """What the turn says about its speaker; None where the log does not say."""


@dataclass(frozen=True, slots=True)
class Chat:
    id: str
    turns: tuple[Turn, ...]
    source: str = ""
    """The file that held it."""
    personas: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each speaker's role card."""
    seed_turns: int = 0
    """Leading turns that a self-chat was given: evidence, but not judged."""
