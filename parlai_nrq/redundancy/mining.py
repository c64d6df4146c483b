"""Mining NRQ rows from chats (section 5.1), and their siblings (section 4.4)."""

import hashlib
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import torch

from parlai_nrq.chats import Chat, Turn, find_questions
from parlai_nrq.redundancy.classifier import Classifier, Pair
from parlai_nrq.redundancy.guard import Case, Guard, cases_of
from parlai_nrq.redundancy.memory import gist
from parlai_nrq.redundancy.rows import Row
from parlai_nrq.redundancy.text import Ask, Statement
from parlai_nrq.redundancy.verdict import Verdict

CONTEXT_TURNS = 16
ANSWERS = 0.5
# More than a generator reads. Without a limit, a long chat's rows would grow with its square.
_ROW_FACTS = 128
# Siblings teach the boundary, so only those that the classifier is sure of are kept.
_SURELY_ANSWERS, _SURELY_NOT = 0.85, 0.1
# Chat sets hold thousands of near-copies of common facts. Reaching further down finds indirect answers.
_SIBLING_REACH = 12

NO_ANSWER = "nobody answers it"
NO_FACT = "the next turn states no fact"
IRRELEVANT = "no fact of the next turn answers it"
ALREADY_KNOWN = "it was already answered"


def merged_turns(chat: Chat) -> list[Turn]:
    """The turns on one line each, with a speaker's consecutive messages joined."""
    merged = []
    for speaker, run in groupby(chat.turns, key=lambda turn: turn.speaker):
        turns = list(run)
        text = " ".join(" ".join(turn.text for turn in turns).split())
        merged.append(
            Turn(speaker, text, turns[0].index, tuple(f for turn in turns for f in turn.facts or ()))
        )
    return merged


def dialogue_of(chat: Chat) -> str:
    """A name for the chat that no other file's chat has, unless it is the same dialogue."""
    return f"{Path(chat.source).name}#{chat.id}" if chat.id.isdigit() else chat.id


class Reply(NamedTuple):
    row: Row
    position: int
    following: Turn | None


def replies_of(chat: Chat) -> Iterator[Reply]:
    """Each reply as a row with the facts known by then. A speaker knows only their own role card."""
    turns, dialogue = merged_turns(chat), dialogue_of(chat)
    said: dict[str, dict[tuple[str, ...], str]] = {turn.speaker: {} for turn in turns}
    for position, turn in enumerate(turns):
        following = turns[position + 1] if position + 1 < len(turns) else None
        if position:
            context = "\n".join(before.text for before in turns[max(0, position - CONTEXT_TURNS) : position])
            partner = tuple(said[turns[position - 1].speaker].values())[-_ROW_FACTS:]
            own = (*chat.personas.get(turn.speaker, ()), *said[turn.speaker].values())[-_ROW_FACTS:]
            yield Reply(Row(dialogue, context, turn.text, partner, own), position, following)
        for fact in turn.facts or ():
            said[turn.speaker].setdefault(gist(fact), fact)


def ask_of(row: Row) -> Ask:
    assert row.span is not None
    start, end = row.span
    return Ask(row.reply[start:end], row.reply[:start], row.text.rpartition("\n")[2])


@dataclass
class Miner:
    """Turns chats with facts into rows. The judge does the work of the paper's annotators."""

    judge: Guard
    screen: Guard | None = None
    """A faster classifier that settles the clear cases, and leaves the rest to the judge."""
    self_play: bool = False
    """The chats are a model's own, and the questions that it should not have asked become rows too."""

    def mine(self, chats: Sequence[Chat]) -> tuple[list[Row], Counter[str]]:
        """A row for each reply's best-answered question, and why other replies that ask gave none."""
        replies, mistakes, unpaired = [], [], []
        for chat in chats:
            own = [
                r for r in replies_of(chat) if r.position >= chat.seed_turns and find_questions(r.row.reply)
            ]
            for (row, _, following), verdict in zip(own, self._review(chat, own), strict=True):
                questions = find_questions(row.reply)
                if verdict.redundant:
                    question = next(q for q in questions if q.text == verdict.question)
                    mistakes.append(replace(row, span=(question.start, question.end), redundant=True))
                elif following is None or not following.facts:
                    unpaired.append((row, NO_FACT if following else NO_ANSWER))
                else:
                    replies.append(
                        ([replace(row, span=(q.start, q.end)) for q in questions], following.facts)
                    )
        pairs = [(ask_of(row), Statement(fact)) for rows, facts in replies for row in rows for fact in facts]
        scores = iter(self._probabilities(pairs))
        answered = []
        for rows, facts in replies:
            ranked = [sorted(((next(scores), fact) for fact in facts), reverse=True) for _ in rows]
            best, row = max(zip(ranked, rows, strict=True), key=lambda item: item[0][0][0])
            if negatives := tuple(fact for score, fact in best if score >= ANSWERS):
                answered.append(replace(row, negatives=negatives))
            else:
                unpaired.append((row, IRRELEVANT))
        # People ask redundant questions too. Such a row would teach the opposite of its lesson.
        cases = [Case([ask_of(row)], [Statement(fact) for fact in row.partner_facts]) for row in answered]
        verdicts = self.judge.judge(cases, self._probabilities)
        kept = [row for row, verdict in zip(answered, verdicts, strict=True) if not verdict.redundant]
        dropped = Counter({ALREADY_KNOWN: len(answered) - len(kept)})
        if self.self_play:
            # Its good questions stay too, or the mistakes would teach it to stop asking.
            return kept + mistakes + [row for row, _ in unpaired], dropped
        return kept, dropped + Counter(reason for _, reason in unpaired)

    def _review(self, chat: Chat, replies: Sequence[Reply]) -> list[Verdict]:
        if not self.self_play:
            return [Verdict()] * len(replies)
        merged = replace(chat, turns=tuple(merged_turns(chat)))
        return self.judge.judge(cases_of(merged, [reply.position for reply in replies]), self._probabilities)

    def _probabilities(self, pairs: Sequence[Pair]) -> list[float]:
        if self.screen is None:
            return self.judge.classifier.probabilities(pairs)
        scores = self.screen.classifier.probabilities(pairs)
        doubtful = [at for at, score in enumerate(scores) if _SURELY_NOT < score < _SURELY_ANSWERS]
        for at, score in zip(
            doubtful, self.judge.classifier.probabilities([pairs[at] for at in doubtful]), strict=True
        ):
            scores[at] = score
        return scores


class SiblingFinder:
    """Sorts the pool's facts nearest to each question into those that answer it and those that do not."""

    def __init__(self, guard: Guard, pool: Sequence[str], count: int) -> None:
        self._classifier: Classifier = guard.classifier
        self._embed, self._count = guard.embed, count
        self._pool = list({gist(fact): fact for fact in pool}.values())
        self.digest = hashlib.sha256(repr(self._pool).encode()).hexdigest()

    @cached_property
    def _vectors(self) -> torch.Tensor:
        return self._embed(self._pool).to(self._classifier.device)

    def add_to(self, rows: Sequence[Row]) -> list[Row]:
        if not rows or not self._pool:
            return list(rows)
        asks = [ask_of(row) for row in rows]
        similarity = self._embed([str(ask) for ask in asks]).to(self._vectors.device) @ self._vectors.T
        nearest = similarity.topk(min(len(self._pool), self._count * _SIBLING_REACH * 4)).indices.tolist()
        candidates = []
        for row, ranked in zip(rows, nearest, strict=True):
            rng = random.Random(row.text + row.reply)
            near, far = ranked[: self._count * _SIBLING_REACH], ranked[self._count * _SIBLING_REACH :]
            picks = [
                at for part in (near, far) for at in rng.sample(part, min(len(part), self._count * 3 // 2))
            ]
            # The last two are drawn from the whole pool, for the neutral fact.
            picks += rng.choices(range(len(self._pool)), k=2)
            candidates.append([self._pool[at] for at in picks])
        pairs = [
            (ask, Statement(fact)) for ask, facts in zip(asks, candidates, strict=True) for fact in facts
        ]
        scores = torch.tensor(self._classifier.probabilities(pairs)).split(
            [len(facts) for facts in candidates]
        )
        return [self._sorted(*item) for item in zip(rows, candidates, scores, strict=True)]

    def _sorted(self, row: Row, facts: list[str], scores: torch.Tensor) -> Row:
        known = {gist(fact) for fact in (*row.partner_facts, *row.negatives)}
        scored = [
            (fact if gist(fact) not in known else None, s)
            for fact, s in zip(facts, scores.tolist(), strict=True)
        ]
        near, drawn = scored[:-2], scored[-2:]
        return replace(
            row,
            hard_negatives=tuple(fact for fact, s in near if fact and s >= _SURELY_ANSWERS)[: self._count],
            hard_positives=tuple(fact for fact, s in near if fact and s <= _SURELY_NOT)[: self._count],
            neutral=next((fact for fact, s in drawn if fact and s <= _SURELY_NOT), None),
        )
