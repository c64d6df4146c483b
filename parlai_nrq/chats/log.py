"""Chats as ParlAI conversations, the format of self-chat logs."""

from typing import Any

from parlai_nrq.chats.chat import Chat

LOG_VERSION = 1


def conversation_record(chat: Chat) -> dict[str, Any]:
    """One line of a log, which `read_chats` and ParlAI's `Conversations` both read."""
    acts = [
        {"id": turn.speaker, "text": turn.text} | ({} if turn.facts is None else {"facts": list(turn.facts)})
        for turn in chat.turns
    ]
    record = {
        "version": LOG_VERSION,
        "id": chat.id,
        "seed_turns": chat.seed_turns,
        "context": [],
        "dialog": [acts[start : start + 2] for start in range(0, len(acts), 2)],
    }
    if chat.personas:
        record["personas"] = {speaker: list(card) for speaker, card in chat.personas.items()}
    return record
