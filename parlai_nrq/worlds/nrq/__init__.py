"""`parlai self_chat` and `parlai interactive` on the task nrq."""

from parlai_nrq.worlds.nrq.interactive import InteractiveWorld
from parlai_nrq.worlds.nrq.seeds import read_seeds
from parlai_nrq.worlds.nrq.self_chat import SelfChatWorld
from parlai_nrq.worlds.nrq.side_by_side import continue_chats

__all__ = ["InteractiveWorld", "SelfChatWorld", "continue_chats", "read_seeds"]


def __getattr__(name: str) -> type:
    # For `-t nrq:chats` ParlAI looks for SelfChatChatsWorld, and so on for each variant.
    for kind, world in (("SelfChat", SelfChatWorld), ("Interactive", InteractiveWorld)):
        if name.startswith(kind):
            return world
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
