"""Noticing a chat that the English models cannot read."""

import math
import re

from parlai_nrq.chats.chat import Chat
from parlai_nrq.chats.sentences import plain_prose

# Frequent in English chat and rare elsewhere, so not "a", "no", "me", "in", "was" or "is".
_ENGLISH = re.compile(
    r"\b(?:the|and|you|your|yours|that|thats|this|it|its|what|whats|how|where|when|why|who|with|have|has|had|are"
    r"|were|been|not|but|they|she|his|there|from|about|would|could|should|can|cant|did|does|dont|like|love|just"
    r"|really|very|too|good|great|nice|know|think|work|live|got|get|any|some|one|yes|yeah|yep|nope|thanks|thank"
    r"|please|hello|sure|well|much|i(?= (?:am|do|was|will|want|need))|my(?= \w{3})|\w{3,20}ing|\w{1,9}'(?:m|re|ve|ll|t)"
    r"|ur|idk|tbh|ngl|imo|btw|omg|lmao|thx|pls|plz|gonna|wanna|gotta|bruh|dude|sup|wassup|wbu|hbu|wyd|nah|rn)\b"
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
        prose = plain_prose(turn.text)
        # Names belong to no language. Links and quotations are hidden under X.
        found = enumerate(_WORD.findall(prose))
        words = [word.lower() for at, word in found if word.strip("X") and not (at and _is_name(word))]
        # Scripts without spaces count by the character, or one English word would outweigh a sentence.
        length = sum(1 if word[-1] < "\u0e00" else len(word) for word in words)
        is_english = len(_ENGLISH.findall(prose.lower())) >= _ENGLISH_SHARE * length
        sides.setdefault(turn.speaker, []).append((" ".join(words), is_english))
    for turns in ([turn for side in sides.values() for turn in side], *sides.values()):
        doubtful = " ".join(text for text, is_english in turns if not is_english).encode()
        everything = sum(len(text.encode()) for text, _ in turns)
        if len(doubtful) >= max(_MIN_BYTES, _FOREIGN_SHARE * everything) and (language := _identify(doubtful)):
            return language
    return None


def _is_name(word: str) -> bool:
    return word.istitle() and len(word) > 1 and word[-1] < "\u0250"


def _identify(text: bytes) -> str | None:
    import py3langid

    sample = text[:_SAMPLE_BYTES]
    scores = dict(py3langid.rank(sample))
    best = next(iter(scores))
    # Dividing by the root of the length keeps the identifier's log-odds comparable across lengths.
    return best if scores[best] - scores["en"] >= _MIN_MARGIN * math.sqrt(len(sample)) else None
