"""A Conversation, behind the interface of ParlAI's History."""

from collections.abc import Callable

from parlai.core.message import Message

from parlai_nrq.redundancy.conversation import Conversation
from parlai_nrq.redundancy.memory import Memory


def label_of(observation: Message) -> str | None:
    labels = observation.get("labels") or observation.get("eval_labels")
    return labels[0] if labels else None


class ConversationHistory:
    def __init__(self) -> None:
        self.conversation = Conversation()
        self._save: Callable[[Conversation], None] | None = None

    def keep_in(self, memory: Memory, save: Callable[[Conversation], None]) -> None:
        """Let every chat from now on share `memory`. `save` moves a chat's last turns into it."""
        self.conversation, self._save = Conversation(memory), save

    def reset(self) -> None:
        if self._save:
            self._save(self.conversation)
        self.conversation = Conversation(self.conversation.memory if self._save else None)

    def update_history(self, observation: Message, temp_history: str | None = None) -> None:
        conversation = self.conversation
        conversation.given["partner"] += observation.get("part_persona") or ()
        conversation.given["self"] += observation.get("self_persona") or ()
        # A teacher's lines are turns. A person's lines are one turn.
        from_teacher = "part_persona" in observation or label_of(observation) is not None
        conversation.hear(observation.get("text") or "", is_history=from_teacher)

    def add_reply(self, text: str) -> None:
        self.conversation.say(True, text)

    def get_history_str(self) -> str:
        return "\n".join(line.text for line in self.conversation.lines)
