"""Any ParlAI task's episodes, as chats."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname

from parlai_nrq.chats import ASSISTANT, USER, Chat, Turn
from parlai_nrq.generation.passages import OWN_PREFIX, PARTNER_PREFIX, Line
from parlai_nrq.redundancy.conversation import SILENCE, Conversation

# The two wizard tasks then serve all that was said, and Wizard of Internet no role card as if it were said.
_TEACHER_OPTIONS = {"add_missing_turns": "all", "skip_empty_text": False, "include_persona": False}
_OPENING_TURNS = 3


@dataclass
class _Episode:
    task: str
    dialogue: str
    """The same for every episode of one dialogue."""
    conversation: Conversation
    silences: int


def read_task(task: str, datatype: str, datapath: str | None) -> list[Chat]:
    """Each dialogue once. Many tasks serve one from both sides, or again with each new session."""
    episodes = defaultdict(list)
    for name in task.split(","):
        location = {"datapath": datapath} if datapath else {}
        opt = ParlaiParser(True, False).parse_kwargs(task=name, datatype=datatype, **location)
        for teacher in create_task_agent_from_taskname(Opt(opt, **_TEACHER_OPTIONS)):
            for messages in _episodes(teacher):
                episode = _read(messages, name)
                episodes[episode.dialogue].append(episode)
    return [_chat(episode) for alike in episodes.values() for episode in _merged(alike)]


def _episodes(teacher: Any) -> Iterator[list[Message]]:
    if members := getattr(teacher, "tasks", None):
        for member in members:
            yield from _episodes(member)
        return
    episode = []
    for _ in range(teacher.num_examples()):
        message = Message(teacher.act())
        if not message.is_padding():
            episode.append(message)
            if message["episode_done"]:
                yield episode
                episode = []


def _read(messages: list[Message], task: str) -> _Episode:
    conversation, heard = Conversation(), None
    for message in messages:
        text = message.get("text") or ""
        if heard is None:
            conversation.hear(_without_topic(message), is_history=True)
        elif text != heard:  # Wizard of Internet repeats it when the wizard speaks twice
            conversation.hear(text, is_history=False)
        conversation.say(True, next(iter(message.get("labels") or message.get("eval_labels") or [""])))
        heard = text
    # The two sides of an Empathetic Dialogue start at different turns, but share their situation.
    opening = messages[0].get("situation") or [_words(line) for line in conversation.lines[:_OPENING_TURNS]]
    dialogue = hashlib.sha256(repr(opening).encode()).hexdigest()[:12]
    return _Episode(task, dialogue, conversation, (messages[0].get("text") or "").count(SILENCE))


def _without_topic(first: Message) -> str:
    """Wizard of Wikipedia, and Blended Skill Talk after it, put a topic above the first turn."""
    lines = (first.get("text") or "").split("\n")
    at = next((at for at, line in enumerate(lines) if not line.startswith((OWN_PREFIX, PARTNER_PREFIX))), 0)
    if lines[at] == first.get("chosen_topic") or first.get("context_dataset") == "wizard_of_wikipedia":
        del lines[at]
    return "\n".join(lines)


def _words(line: Line) -> str:
    """Multi-Session Chat serves one turn in several spellings of case, spaces and marks."""
    return re.sub(r"\W", "", line.text.casefold())


def _merged(episodes: list[_Episode]) -> list[_Episode]:
    """The longest episode of each dialogue, with any later turns that the others hold."""
    kept: list[tuple[_Episode, list[str]]] = []
    # Silences keep the speakers in step where one of them ends a session and opens the next.
    for episode in sorted(episodes, key=lambda each: -len(each.conversation.lines) - 2 * each.silences):
        lines = episode.conversation.lines
        words = [_words(line) for line in lines]
        for longer, known in kept:
            if 2 * len(set(words) & set(known)) >= len(set(words)):
                whole = longer.conversation.lines
                if known and known[-1] in words:
                    at = len(words) - 1 - words[::-1].index(known[-1])
                    swapped = lines[at].own != whole[-1].own
                    whole += [Line(own != swapped, text) for own, text in lines[at + 1 :]]
                    known += words[at + 1 :]
                break
        else:
            kept.append((episode, words))
    return [episode for episode, _ in kept]


def _chat(episode: _Episode) -> Chat:
    lines, given = episode.conversation.lines, episode.conversation.given
    turns = tuple(Turn(ASSISTANT if own else USER, text, at) for at, (own, text) in enumerate(lines))
    cards = {USER: tuple(given["partner"]), ASSISTANT: tuple(given["self"])}
    return Chat(f"dialogue/{episode.dialogue}", turns, episode.task, cards)
