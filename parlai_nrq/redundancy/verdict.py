"""What the guard says about a reply."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Evidence:
    turn: int
    """The number of the message that holds the answer, from 0."""
    text: str


@dataclass(frozen=True, slots=True)
class Verdict:
    redundant: bool = False
    question: str | None = None
    """The reply's most suspect question; None if it asks nothing."""
    score: float = 0.0
    """From 0 to 1: how sure the classifier is that the question was already answered."""
    evidence: tuple[Evidence, ...] = ()
    """What answered it, the strongest first. Empty unless the question is redundant."""
