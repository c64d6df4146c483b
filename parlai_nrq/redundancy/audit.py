"""Finding the redundant questions of a whole log."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

from tqdm import tqdm

from parlai_nrq.chats import ASSISTANT, Chat
from parlai_nrq.chats.language import foreign_language
from parlai_nrq.errors import NrqError
from parlai_nrq.metrics.rates import Rate, signature
from parlai_nrq.redundancy.verdict import Verdict

VERSION = 1
# A long chat is reviewed in parts so that the progress bar moves; in few, as each part reads the chat again.
_PART_TURNS, _MAX_PARTS = 500, 8


class Reviewer(Protocol):
    """What an audit needs of a Guard."""

    name: str
    threshold: float

    def review(self, chat: Chat, positions: Sequence[int]) -> list[Verdict]: ...


class ForeignChat(NamedTuple):
    chat: Chat
    language: str


@dataclass(frozen=True)
class ChatAudit:
    chat: Chat
    judged: int
    """How many of its turns were judged."""
    questions: dict[int, Verdict]
    """The verdict on each judged turn that asks something, by its position in `chat.turns`, in order."""

    @property
    def redundant(self) -> list[Verdict]:
        return [verdict for verdict in self.questions.values() if verdict.redundant]


@dataclass(frozen=True)
class Audit:
    chats: tuple[ChatAudit, ...]
    foreign: tuple[ForeignChat, ...]
    """Chats that the English models cannot judge. They count in no rate."""
    signature: str

    @cached_property
    def redundancy(self) -> Rate:
        """Redundant turns among those that ask something, chat by chat."""
        counts = tuple(len(chat.questions) for chat in self.chats)
        return Rate(tuple(len(chat.redundant) for chat in self.chats), counts, self.signature)

    @cached_property
    def asking(self) -> Rate:
        """Turns that ask something among those judged, chat by chat."""
        return Rate(self.redundancy.counts, tuple(chat.judged for chat in self.chats), self.signature)

    @property
    def redundant_rate(self) -> float:
        """0 where nothing was asked."""
        return self.redundancy.value if self.redundancy.count else 0.0

    @property
    def question_rate(self) -> float:
        return self.asking.value

    def offenders(self, count: int = 5) -> list[tuple[str, int]]:
        """The commonest redundant questions, whatever their case and punctuation, with their counts."""
        spellings: dict[str, Counter[str]] = {}
        for question in (verdict.question or "" for chat in self.chats for verdict in chat.redundant):
            spellings.setdefault("".join(filter(str.isalnum, question.casefold())), Counter())[question] += 1
        commonest = sorted(spellings.values(), key=lambda spelling: -spelling.total())[:count]
        return [(spelling.most_common(1)[0][0], spelling.total()) for spelling in commonest]

    def rate_by_length(self, lengths: Iterable[int] | None = None) -> list[tuple[int, Rate]]:
        """The redundant rate had every chat ended after so many turns: the paper's Figure 4.

        By default at up to 30 even steps, from the first question to the end of the longest chat.
        """
        asked = [(list(chat.questions), chat.questions.values()) for chat in self.chats]
        hits = [[0, *accumulate(verdict.redundant for verdict in verdicts)] for _, verdicts in asked]
        if lengths is None:
            last = max(len(chat.chat.turns) for chat in self.chats)
            first = min((positions[0] + 1 for positions, _ in asked if positions), default=last + 1)
            lengths = sorted(range(last, first - 1, -max(1, math.ceil((last - first + 1) / 30))))
        curve = []
        for length in lengths:
            counts = tuple(bisect_left(positions, length) for positions, _ in asked)
            sums = tuple(so_far[count] for so_far, count in zip(hits, counts, strict=True))
            curve.append((length, Rate(sums, counts, self.signature)))
        return curve

    def to_json(self) -> dict[str, Any]:
        """Plain data, as docs/audit.md describes."""
        return {
            "redundant_rate": self.redundant_rate,
            "question_rate": self.question_rate,
            "question_turns": self.redundancy.count,
            "judged_turns": self.asking.count,
            "redundant_interval": list(self.redundancy.interval),
            "signature": self.signature,
            "version": VERSION,
            "foreign_chats": [
                {"file": chat.source, "chat": chat.id, "language": language}
                for chat, language in self.foreign
            ],
            "turns": [
                {
                    "file": audit.chat.source,
                    "chat": audit.chat.id,
                    "turn": audit.chat.turns[position].index,
                    "question": verdict.question,
                    "redundant": bool(verdict.redundant),
                    "score": round(float(verdict.score), 4),
                    "evidence": [{"turn": said.turn, "text": said.text} for said in verdict.evidence],
                }
                for audit in self.chats
                for position, verdict in audit.questions.items()
            ],
        }


@dataclass(frozen=True)
class AuditPlan:
    """The turns to judge. Making it needs no model, so a bad log is refused before one loads."""

    work: tuple[tuple[Chat, list[int]], ...]
    foreign: tuple[ForeignChat, ...]

    def run(self, guard: Reviewer, progress: bool = True) -> Audit:
        audits = []
        total = sum(len(positions) for _, positions in self.work)
        with tqdm(
            total=total, desc="Auditing", unit="turn", delay=2, leave=False, disable=not progress
        ) as bar:
            for chat, positions in self.work:
                questions: dict[int, Verdict] = {}
                size = max(_PART_TURNS, math.ceil(len(positions) / _MAX_PARTS))
                for part in (positions[start : start + size] for start in range(0, len(positions), size)):
                    verdicts = zip(part, guard.review(chat, part), strict=True)
                    questions |= {at: verdict for at, verdict in verdicts if verdict.question is not None}
                    bar.update(len(part))
                audits.append(ChatAudit(chat, len(positions), questions))
        settings = signature(
            judge=guard.name, threshold=f"{guard.threshold:.3g}", unit="turn", chats=len(audits)
        )
        return Audit(tuple(audits), self.foreign, settings)


def judged_positions(chat: Chat, skip_turns: int = 0) -> list[int]:
    """The assistant's turns where there is one, else everyone's; never those of a seed."""
    speakers = {turn.speaker for turn in chat.turns}
    judged = {ASSISTANT} if ASSISTANT in speakers or len(speakers) < 2 else speakers
    first = max(skip_turns, chat.seed_turns)
    return [position for position in range(first, len(chat.turns)) if chat.turns[position].speaker in judged]


def plan_audit(chats: Iterable[Chat], skip_turns: int = 0, assume_english: bool = False) -> AuditPlan:
    """Choose the turns to judge. A log that has none is an error, never a clean result."""
    if skip_turns < 0:
        raise NrqError(f"the number of turns to skip cannot be negative ({skip_turns})")
    work, foreign = [], []
    for chat in chats:
        if not assume_english and (language := foreign_language(chat)):
            foreign.append(ForeignChat(chat, language))
        else:
            work.append((chat, judged_positions(chat, skip_turns)))
    if not any(positions and len({turn.speaker for turn in chat.turns}) > 1 for chat, positions in work):
        raise NrqError(f"nothing to judge: {_why_nothing([chat for chat, _ in work], foreign, skip_turns)}")
    return AuditPlan(tuple(work), tuple(foreign))


def audit_chats(
    chats: Iterable[Chat],
    guard: Reviewer,
    skip_turns: int = 0,
    assume_english: bool = False,
    progress: bool = True,
) -> Audit:
    """Judge each chat's turns after the first `skip_turns`, which still serve as evidence."""
    return plan_audit(chats, skip_turns, assume_english).run(guard, progress)


def describe_foreign(foreign: Sequence[ForeignChat]) -> str:
    chat, language = foreign[0]
    first = f"chat {chat.id}{f' of {chat.source}' if chat.source else ''}"
    which = f"{first} is" if len(foreign) == 1 else f"{first} and {len(foreign) - 1:,} more are"
    return f"{which} not in English (it looks like '{language}'), and the models read only English"


def _why_nothing(chats: list[Chat], foreign: list[ForeignChat], skip_turns: int) -> str:
    if foreign:
        return describe_foreign(foreign)
    if not any(len({turn.speaker for turn in chat.turns}) > 1 for chat in chats):
        return "no chat has turns from two speakers"
    skipped = f"the first {skip_turns} turns, which are skipped" if skip_turns else "its seed"
    return f"no chat has a reply after {skipped}"
