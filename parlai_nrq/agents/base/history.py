"""A Conversation, behind the interface of ParlAI's History."""

from parlai.core.message import Message

from parlai_nrq.redundancy.conversation import Conversation
from parlai_nrq.redundancy.memory import Memory


def label_of(observation: Message) -> str | None:
    labels = observation.get("labels") or observation.get("eval_labels")
    return labels[0] if labels else None


class ConversationHistory:
    def __init__(self) -> None:
        self.lasting_memory: Memory | None = None
        """A memory that outlives each chat."""
        self.conversation = Conversation()

    def reset(self) -> None:
        self.conversation = Conversation(self.lasting_memory)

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
