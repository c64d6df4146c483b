"""Noticing a chat that the English models cannot read."""

import math
import re

from parlai_nrq.chats.chat import Chat
from parlai_nrq.chats.sentences import plain_prose

# Frequent in English chat and rare elsewhere, so not "a", "no", "me", "in", "was" or "is".
_ENGLISH = re.compile(
    r"\b(?:the|and|you|your|yours|that|thats|this|it|its|what|whats|how|where|when|why|who|with|have|has|had"
    r"|are|were|been|not|but|they|she|his|there|from|about|would|could|should|can|cant|did|does|dont|like"
    r"|love|just|really|very|too|good|great|nice|know|think|work|live|got|get|any|some|one|yes|yeah|yep|nope"
    r"|thanks|thank|please|hello|sure|well|much|i(?= (?:am|do|was|will|want|need))|my(?= \w{3})"
    r"|\w{3,20}ing|\w{1,9}'(?:m|re|ve|ll|t)"
    r"|ur|idk|tbh|ngl|imo|btw|omg|lmao|thx|pls|plz|gonna|wanna|gotta|bruh|dude|sup|wassup|wbu|hbu|wyd|rn)\b"
)
_WORD = re.compile(r"[^\W\d_]+")
_ENGLISH_SHARE = 0.2
_FOREIGN_SHARE = 0.3
_MIN_BYTES = 16
_MIN_MARGIN = 4.5
_SAMPLE_BYTES = 600


def foreign_language(chat: Chat) -> str | None:
    """The ISO 639 code of the language in which much of the chat, or of one speaker's side, is written.

    None for English, and for text too short to tell. Turns rich in common English words pass at once. The
    rest are pooled for the language identifier, which is unreliable on a few words but sound on many.
    """
    sides: dict[str, list[tuple[str, bool]]] = {}
    for turn in chat.turns:
        sides.setdefault(turn.speaker, []).append(_read(turn.text))
    for turns in ([turn for side in sides.values() for turn in side], *sides.values()):
        doubtful = " ".join(text for text, is_english in turns if not is_english).encode()
        everything = sum(len(text.encode()) for text, _ in turns)
        if len(doubtful) >= max(_MIN_BYTES, _FOREIGN_SHARE * everything) and (
            language := _identify(doubtful)
        ):
            return language
    return None


def _read(text: str) -> tuple[str, bool]:
    """A turn's words, and whether they are plainly English. Names, links and quotations prove nothing."""
    if text.isascii() and len(_ENGLISH.findall(text.lower())) >= _ENGLISH_SHARE * len(text.split()):
        return text, True
    prose = plain_prose(text)
    found = [word for word in _WORD.findall(prose) if word.strip("X")]
    words = [word for word in found[1:] if not _is_name(word)]
    if found and (words or not _is_name(found[0])):  # a sentence's first word has a capital anyway
        words.insert(0, found[0])
    # Scripts without spaces count by the character, or one English word would outweigh a sentence.
    length = sum(1 if word[-1] < "\u0e00" else len(word) for word in words)
    return " ".join(words).lower(), len(_ENGLISH.findall(prose.lower())) >= _ENGLISH_SHARE * length


def _is_name(word: str) -> bool:
    return word.istitle() and len(word) > 1 and word[-1] < "\u0250"


def _identify(text: bytes) -> str | None:
    import py3langid

    sample = text[:_SAMPLE_BYTES]
    scores = dict(py3langid.rank(sample))
    best = next(iter(scores))
    # Dividing by the root of the length keeps the identifier's log-odds comparable across lengths.
    return best if scores[best] - scores["en"] >= _MIN_MARGIN * math.sqrt(len(sample)) else None
