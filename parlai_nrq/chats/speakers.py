"""What logs call the people and programs in a chat."""

import re
import unicodedata
from functools import lru_cache

from parlai_nrq.chats.chat import ASSISTANT, USER

SYSTEM = "system"
"""Stands for every message that nobody said aloud: prompts, tool calls and their results."""
FIRST, SECOND = "speaker 1", "speaker 2"
"""The speakers of a log that names none."""

_SYNONYMS = {
    USER: "user human customer client caller visitor prompter localhuman safelocalhuman enduser usr",
    ASSISTANT: "assistant gpt chatgpt bot chatbot agent ai model aiassistant virtualassistant",
    SYSTEM: "system developer tool function functioncall functionresponse toolcall toolresponse toolresult "
    "observation ipython context",
}
_ROLES = {name: role for role, names in _SYNONYMS.items() for name in names.split()}


@lru_cache(maxsize=4096)
def role_of(name: str) -> str | None:
    """USER, ASSISTANT or SYSTEM if the name means one of them."""
    return _ROLES.get(re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()))
