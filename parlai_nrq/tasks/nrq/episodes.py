"""Any ParlAI task's episodes, as chats."""

import hashlib
from collections.abc import Iterator

from parlai.core.message import Message
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname

from parlai_nrq.chats import ASSISTANT, USER, Chat, Turn
from parlai_nrq.redundancy.conversation import Conversation

# Teachers put these above the first turn, though nobody said them.
_SETTING_FIELDS = ("chosen_topic", "additional_context", "apprentice_persona")


def read_task(task: str, datatype: str, datapath: str | None) -> list[Chat]:
    """Each dialogue once. Many tasks serve one from both sides, or again with each new session."""
    chats: dict[str, Chat] = {}
    for name in task.split(","):
        location = {"datapath": datapath} if datapath else {}
        opt = ParlaiParser(True, False).parse_kwargs(task=name, datatype=datatype, **location)
        for teacher in create_task_agent_from_taskname(opt):
            for episode in _episodes(teacher):
                chat = _chat(episode, name)
                if chat.id not in chats or len(chat.turns) > len(chats[chat.id].turns):
                    chats[chat.id] = chat
    return list(chats.values())


def _episodes(teacher: object) -> Iterator[list[Message]]:
    if members := getattr(teacher, "tasks", None):
        for member in members:
            yield from _episodes(member)
        return
    episode = []
    for _ in range(teacher.num_examples()):  # type: ignore[attr-defined]
        message = Message(teacher.act())  # type: ignore[attr-defined]
        if not message.is_padding():
            episode.append(message)
            if message["episode_done"]:
                yield episode
                episode = []


def _chat(episode: list[Message], task: str) -> Chat:
    conversation = Conversation()
    for message in episode:
        setting = {
            line.strip() for name in _SETTING_FIELDS for line in str(message.get(name) or "").split("\n")
        }
        lines = (line for line in (message.get("text") or "").split("\n") if line.strip() not in setting)
        conversation.hear("\n".join(lines), is_history=True)
        conversation.say(True, next(iter(message.get("labels") or message.get("eval_labels") or [""])))
    turns = tuple(
        Turn(ASSISTANT if own else USER, text, at) for at, (own, text) in enumerate(conversation.lines)
    )
    opening = hashlib.sha256(repr([turn.text for turn in turns[:3]]).encode()).hexdigest()[:12]
    cards = {USER: tuple(conversation.given["partner"]), ASSISTANT: tuple(conversation.given["self"])}
    return Chat(f"{task.partition(':')[0]}/{opening}", turns, task, cards)
