"""Items from chat logs: is this question redundant, and which of two replies is better?"""

import random
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from parlai_nrq.chats import Chat, find_questions
from parlai_nrq.errors import NrqError
from parlai_nrq.rating.formats import KeyItem
from parlai_nrq.rating.study import Item, Study, digest, sample
from parlai_nrq.redundancy.audit import judged_positions

Logs = Mapping[str, Iterable[Chat]]


class _Reply(NamedTuple):
    chat: Chat
    position: int

    @property
    def text(self) -> str:
        return self.chat.turns[self.position].text

    @property
    def place(self) -> str:
        return f"{self.chat.source}, chat {self.chat.id}"

    @property
    def history(self) -> list[tuple[bool, str]]:
        # Speakers' names often give the system away, so only their sides are kept.
        bot = self.chat.turns[self.position].speaker
        return [(turn.speaker == bot, turn.text) for turn in self.chat.turns[: self.position]]


def redundancy_study(logs: Logs, count: int, skip_turns: int = 0, seed: int = 0) -> Study:
    """Up to `count` turns that ask something from each system, the same turns that an audit judges."""
    items = []
    for system, chats in logs.items():
        asking = {
            pair: reply for pair, reply in _replies(chats, skip_turns).items() if find_questions(reply.text)
        }
        if not asking:
            raise NrqError(f"nothing to rate: no judged turn of '{system}' asks anything")
        for pair in sample(asking, count, seed):
            reply = asking[pair]
            hidden = KeyItem(systems=(system,), pair=pair, chat=reply.place, text=reply.text[:200])
            items.append(Item(hidden, {"reply": _cut_at_questions(reply.text)}, reply.history))
    return Study.of("redundant", logs, items, seed)


def comparison_study(logs: Logs, count: int, skip_turns: int = 0, seed: int = 0) -> Study:
    """Up to `count` places where two systems gave different replies to the same history."""
    if len(logs) != 2:
        raise NrqError(f"a comparison needs two logs, not {len(logs)}")
    replies = {system: _replies(chats, skip_turns) for system, chats in logs.items()}
    first, second = replies.values()
    shared = [
        pair for pair in first if pair in second and first[pair].position
    ]  # an opening replies to nothing
    differing = [pair for pair in shared if first[pair].text != second[pair].text]
    if not differing:
        raise NrqError("nothing to compare: the two logs never give different replies to the same history")
    chosen = sample(differing, count, seed)
    # Raters favour one side, so each system stands first equally often.
    orders = [tuple(logs)[:: (-1) ** number] for number in range(len(chosen))]
    random.Random(seed).shuffle(orders)
    items = []
    for pair, systems in zip(chosen, orders, strict=True):
        texts = [replies[system][pair].text for system in systems]
        reminder = " / ".join(text[:100] for text in texts)
        hidden = KeyItem(systems=systems, pair=pair, chat=first[pair].place, text=reminder)
        items.append(Item(hidden, {"replies": texts}, first[pair].history))
    return Study.of("compare", logs, items, seed)


def _replies(chats: Iterable[Chat], skip_turns: int) -> dict[str, _Reply]:
    """Each judged turn, under a name for the history that it answers."""
    replies = {}
    seen: Counter[str] = Counter()
    for chat in chats:
        judged, history = set(judged_positions(chat, skip_turns)), ""
        for position, turn in enumerate(chat.turns):
            if position in judged:
                seen[history] += 1  # many chats open alike
                replies[f"{history}.{seen[history]}"] = _Reply(chat, position)
            history = digest(history, turn.text)
    return replies


def _cut_at_questions(text: str) -> list[str]:
    """Pieces of which every second is a question. JavaScript counts characters otherwise, so no offsets."""
    cuts = [
        0,
        *(cut for question in find_questions(text) for cut in (question.start, question.end)),
        len(text),
    ]
    return [text[start:end] for start, end in pairwise(cuts)]
