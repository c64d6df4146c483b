"""One side's view of a running chat."""

from collections.abc import Sequence
from itertools import groupby

from torch import Tensor

from parlai_nrq.chats.text import clean
from parlai_nrq.generation.passages import OWN_PREFIX, PARTNER_PREFIX, Line, Situation
from parlai_nrq.redundancy.facts import FactExtractor, sentences_in
from parlai_nrq.redundancy.index import Embed, Index
from parlai_nrq.redundancy.memory import Memory, Speaker
from parlai_nrq.redundancy.text import Statement, statements_in

SILENCE = "__SILENCE__"
_PARTNER_SHARE = 0.75
# More turns than any context holds. Older ones live on in the memory.
_RECENT_LINES = 128
_TOLD_STATEMENTS = 48


class Conversation:
    def __init__(self, memory: Memory | None = None) -> None:
        self.memory = memory or Memory()
        self.lines: list[Line] = []
        self.unread = 0
        """How many of the last lines the memory has yet to take in."""
        self.given: dict[Speaker, list[str]] = {"partner": [], "self": []}
        """Facts that came with the task, such as role cards."""
        self.states: list[Tensor] = []
        """Each line's token states for contrastive decoding, computed once."""
        self.index = Index()
        """The vectors of `statements`."""
        self.fact_indexes = Index(), Index()
        """The vectors of the partner's facts, and of our own."""

    def say(self, own: bool, text: str) -> None:
        if (text := clean(text)) and text.upper() != SILENCE:
            self.lines.append(Line(own, text))
            self.unread += 1

    def replay(self, own: bool, text: str, facts: Sequence[str]) -> None:
        """Take in a turn of a log, whose facts are known already."""
        self.say(own, text)
        for _, said, previous in self.unread_turns():
            self.memory.record("self" if own else "partner", said, previous, facts)
        self.unread = 0

    def hear(self, text: str, is_history: bool) -> None:
        """Take in ParlAI's text. A history has a turn on each line, and the last is the partner's."""
        turns = []
        for line in clean(text).split("\n"):
            line = line.strip()
            if line.startswith(PARTNER_PREFIX):
                self.given["partner"] += sentences_in(line.removeprefix(PARTNER_PREFIX))
            elif line.startswith(OWN_PREFIX):
                self.given["self"] += sentences_in(line.removeprefix(OWN_PREFIX))
            elif line:
                turns.append(line)
        turns = turns if is_history else ["\n".join(turns)]
        for at, turn in enumerate(turns):
            self.say((len(turns) - at) % 2 == 0, turn)

    def situation(self) -> Situation:
        partner, own = (
            tuple(dict.fromkeys([*given, *self.memory.texts(speaker)]))
            for speaker, given in self.given.items()
        )
        return Situation(tuple(self.lines[-_RECENT_LINES:]), partner, own)

    def statements(self) -> list[Statement]:
        """All that the partner has said, or is known for."""
        statements = [*map(Statement, self.given["partner"]), *self.memory.statements]
        for own, text, previous in self.unread_turns():
            statements += () if own else statements_in(text, previous)
        return statements

    def unread_turns(self) -> list[tuple[bool, str, str]]:
        """Each as: is it our own, its text, and the other side's turn before it."""
        lines, first = self.lines, len(self.lines) - self.unread
        return [
            (own, text, lines[at - 1].text if at and lines[at - 1].own != own else "")
            for at, (own, text) in enumerate(lines[first:], first)
        ]


def catch_up(conversations: Sequence[Conversation], extractor: FactExtractor | None) -> None:
    """Move every unread turn into its conversation's memory, reading them all in one batch."""
    turns = [(conversation, *turn) for conversation in conversations for turn in conversation.unread_turns()]
    texts = [(text, previous) for _, _, text, previous in turns]
    found = extractor.extract(texts) if extractor else [()] * len(turns)
    for conversation, read in groupby(zip(turns, found, strict=True), key=lambda pair: pair[0][0]):
        with conversation.memory.editing():
            for (_, own, text, previous), facts in read:
                conversation.memory.record("self" if own else "partner", text, previous, facts)
        conversation.unread = 0


def told_in(situation: Situation, statements: Sequence[Statement]) -> list[str]:
    """What a critic reads: the partner's facts in view, and the partner's latest words, which hold more."""
    return list(dict.fromkeys([*situation.partner_facts, *map(str, statements[-_TOLD_STATEMENTS:])]))


def within_budget(
    situation: Situation, budget: int, embed: Embed | None = None, indexes: tuple[Index, Index] | None = None
) -> Situation:
    """At most `budget` facts, the partner's first: the nearest to the last turns, or else the newest."""
    partner, own = situation.partner_facts, situation.own_facts
    if budget < 0 or len(partner) + len(own) <= budget:
        return situation
    own_budget = min(len(own), max(budget - len(partner), int(budget * (1 - _PARTNER_SHARE))))
    topic = " ".join(line.text for line in situation.lines[-2:])

    def best(facts: tuple[str, ...], count: int, index: Index) -> tuple[str, ...]:
        if embed is None or len(facts) <= count:
            return facts[max(0, len(facts) - count) :]
        nearest = (index.of(facts, embed) @ embed([topic])[0]).topk(count).indices
        return tuple(facts[at] for at in sorted(nearest.tolist()))

    theirs, ours = indexes or (Index(), Index())
    return Situation(situation.lines, best(partner, budget - own_budget, theirs), best(own, own_budget, ours))
