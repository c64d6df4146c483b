"""Conversations: reading them from any log, and finding the questions in them."""

from parlai_nrq.chats.chat import ASSISTANT, USER, Chat, Turn
from parlai_nrq.chats.messages import chat_from_messages
from parlai_nrq.chats.questions import Question, find_questions
from parlai_nrq.chats.reader import read_chats

__all__ = [
    "ASSISTANT",
    "USER",
    "Chat",
    "Question",
    "Turn",
    "chat_from_messages",
    "find_questions",
    "read_chats",
]
