"""A generating agent with a memory of its chat, which its user can edit and keep in a file."""

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from parlai_nrq.agents.base.generating import GeneratingAgent
from parlai_nrq.agents.base.helpers import Helpers
from parlai_nrq.agents.base.history import ConversationHistory
from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy.conversation import Conversation, catch_up
from parlai_nrq.redundancy.memory import Fact, Memory
from parlai_nrq.redundancy.memory_file import StoredMemory


class RememberingAgent(GeneratingAgent):
    history: ConversationHistory

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        group = parser.add_argument_group("NRQ memory and guard")
        group.add_argument(
            "--max-facts",
            type=int,
            default=48,
            help="Facts that the generator sees; -1 for all. The guard sees all.",
        )
        group.add_argument("--memory-file", metavar="FILE", help="Keep the memory here, across restarts.")
        Helpers.add_cmdline_args(group)
        return parser

    def _set_up(self) -> None:
        # Before the model, so that a bad path costs no wait.
        self.helpers = Helpers(self.opt, self.device)
        if path := self.opt["memory_file"]:
            # Clones never get it: theirs are other chats.
            self.history.keep_in(StoredMemory(path), self._catch_up)
        super()._set_up()

    def build_history(self) -> ConversationHistory:
        return ConversationHistory()

    def prepare_to_chat(self) -> None:
        """Load now the models that the first reply would wait for."""
        _ = self.helpers.extractor, self.opt["guard"] is False or self.helpers.guard

    def shutdown(self) -> None:
        self.history.reset()  # which saves the last turns
        super().shutdown()

    def _catch_up(self, *conversations: Conversation) -> None:
        if any(conversation.unread for conversation in conversations):
            catch_up(conversations, self.helpers.extractor)

    @property
    def conversation(self) -> Conversation:
        return self.history.conversation

    @property
    def memory(self) -> Memory:
        """This chat's memory, with every turn so far taken in."""
        self._catch_up(self.conversation)
        return self.conversation.memory

    def list_facts(self) -> list[Fact]:
        return self.memory.facts

    def add_fact(self, text: str) -> None:
        self.memory.add(text)

    def forget_fact(self, number: int) -> Fact:
        """Forget a fact by its number in `list_facts`, from 1."""
        facts = self.list_facts()
        if not 1 <= number <= len(facts):
            raise NrqError(f"there is no fact {number}; the memory holds {len(facts)}")
        self.memory.forget(facts[number - 1])
        return facts[number - 1]
