"""Continuing many chats at once, each with the text that it would get alone."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from parlai.core.agents import Agent
from parlai.core.message import Message

from parlai_nrq.chats import Chat, Turn
from parlai_nrq.chats.speakers import FIRST, SECOND
from parlai_nrq.host.seeding import derive_seed, seeded


def continue_chats(
    agents: Sequence[Agent],
    seeds: Sequence[Chat],
    turns: int,
    width: int = 16,
    seed: int = 42,
    numbers: Iterable[int] | None = None,
) -> Iterator[Chat]:
    """Add `turns` single turns to each seed, `width` chats at a time.

    `agents` is one agent, who takes both sides, or the first and the second speaker. Their own histories are
    left alone. Chat n has the id n and continues `seeds[n % len(seeds)]`; `numbers` defaults to one a seed.
    """
    waiting = iter(range(len(seeds)) if numbers is None else numbers)
    while wave := list(islice(waiting, width)):
        chats = [_OpenChat(agents, seeds[number % len(seeds)], number, seed) for number in wave]
        for _ in range(turns):
            for agent, group in _by_next_agent(chats):
                for chat, reply in zip(group, _replies(agent, group), strict=True):
                    chat.add(chat.next_side, reply.get("text") or "")
        yield from (chat.finish() for chat in chats)


def remind(agent: Agent, text: str) -> None:
    """Put a past turn of the agent's own in its history."""
    if hasattr(agent, "self_observe"):
        agent.observe(Message(episode_done=False))
        agent.self_observe(Message(text=text, episode_done=False))


class _OpenChat:
    def __init__(self, agents: Sequence[Agent], opening: Chat, number: int, seed: int) -> None:
        self.agents = (agents[0], agents[-1])
        self.seed = derive_seed(seed, number)
        self.clones = [_clone(agent, derive_seed(self.seed, side)) for side, agent in enumerate(self.agents)]
        self.turns: list[Turn] = []
        self._start = Chat(str(number), (), opening.source, seed_turns=len(opening.turns))
        for turn in opening.turns:
            side = int(turn.speaker != opening.turns[0].speaker)
            remind(self.clones[side], turn.text)
            self.add(side, turn.text)

    def add(self, side: int, text: str) -> None:
        # Neutral names, because an audit judges only the assistant where a chat has one.
        speaker = (FIRST, SECOND)[side]
        self.turns.append(Turn(speaker, text, len(self.turns)))
        self.next_side = 1 - side
        self.observation = self.clones[self.next_side].observe(
            Message(id=speaker, text=text, episode_done=False)
        )

    def finish(self) -> Chat:
        return replace(self._start, turns=tuple(self.turns))


def _clone(agent: Agent, seed: int) -> Agent:
    opt = copy.copy(agent.opt)
    opt["seed"] = seed
    return type(agent)(opt, agent.share() | {"opt": opt})


def _by_next_agent(chats: list[_OpenChat]) -> list[tuple[Agent, list[_OpenChat]]]:
    groups: dict[Agent, list[_OpenChat]] = {}
    for chat in chats:
        groups.setdefault(chat.agents[chat.next_side], []).append(chat)
    return list(groups.items())


def _replies(agent: Agent, chats: list[_OpenChat]) -> list[Message]:
    if not _replies_alike_in_any_batch(agent):
        return [_reply_alone(chat) for chat in chats]
    replies = agent.batch_act([chat.observation for chat in chats])
    for chat, reply in zip(chats, replies, strict=True):
        if hasattr(agent, "self_observe"):
            chat.clones[chat.next_side].self_observe(Message({"text": ""} | reply))
    return replies


def _reply_alone(chat: _OpenChat) -> Message:
    with seeded(derive_seed(chat.seed, len(chat.turns))):
        return chat.clones[chat.next_side].act()


def _replies_alike_in_any_batch(agent: Agent) -> bool:
    """Our agents sample each row from its clone's seed. ParlAI's draw all rows from one global generator."""
    is_ours = any(base.__module__.startswith("parlai_nrq.") for base in type(agent).__mro__)
    samples = agent.opt.get("inference") not in (None, "greedy", "beam", "max")
    return hasattr(agent, "batch_act") and (is_ours or not samples)
