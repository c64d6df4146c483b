"""The baseline's chats, stopped before each question so that another system can ask in its place."""

from collections.abc import Sequence
from dataclasses import replace

from parlai_nrq.chats import Chat, find_questions
from parlai_nrq.generation.passages import Situation
from parlai_nrq.redundancy.audit import judged_positions
from parlai_nrq.redundancy.conversation import Conversation
from parlai_nrq.redundancy.text import Statement

Replies = dict[int, str]
"""What a system said in one chat, by position."""


def own_replies(chat: Chat) -> Replies:
    return {position: chat.turns[position].text for position in judged_positions(chat)}


def question_turns(chat: Chat) -> Replies:
    return {position: text for position, text in own_replies(chat).items() if find_questions(text)}


def with_reply(chat: Chat, position: int, text: str) -> Chat:
    """The chat up to `position`, ending in `text`. An audit of it judges that turn alone."""
    turns = (*chat.turns[:position], replace(chat.turns[position], text=text, facts=None))
    return replace(chat, id=f"{chat.id}:{position}", turns=turns, seed_turns=position)


class Moment(Conversation):
    """All that a speaker knew just before one of its turns."""

    def __init__(self, running: Conversation) -> None:
        super().__init__()
        self.lines = list(running.lines)
        self._situation, self._statements = running.situation(), running.statements()

    def situation(self) -> Situation:
        return self._situation

    def statements(self) -> list[Statement]:
        return self._statements


def moments(chat: Chat, positions: Sequence[int]) -> list[Moment]:
    """In one pass over a chat whose turns carry their facts."""
    wanted, found = set(positions), {}
    sides = {chat.turns[position].speaker: Conversation() for position in wanted}
    for position, turn in enumerate(chat.turns):
        if position in wanted:
            found[position] = Moment(sides[turn.speaker])
        for speaker, side in sides.items():
            side.replay(speaker == turn.speaker, turn.text, turn.facts or ())
    return [found[position] for position in positions]
