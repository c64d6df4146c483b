"""`-m nrq_facts`: the fact extractor."""

import random
from typing import Any

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, Output

from parlai_nrq.agents.base.generating import GeneratingAgent, Input
from parlai_nrq.agents.base.history import ConversationHistory, label_of
from parlai_nrq.chats.text import clean
from parlai_nrq.objectives.examples import build_example
from parlai_nrq.redundancy.facts import MAX_TOKENS, situation_of
from parlai_nrq.redundancy.responder import Draft
from parlai_nrq.redundancy.text import Statement


class NrqFactsAgent(GeneratingAgent):
    """Reads a turn, with the question before it on the line above, and writes its facts or "none"."""

    kind = "facts"
    causal = False
    default_batch_size = 16
    default_start = "google/flan-t5-small"

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        parser.set_defaults(label_truncate=MAX_TOKENS, use_reply="none")
        return parser

    def build_history(self) -> ConversationHistory:
        return ConversationHistory()

    def vectorize(self, obs: Message, history: ConversationHistory, **_: Any) -> Message:
        history.reset()  # each turn is read by itself
        if obs.is_padding():
            return obs
        prompt, _newline, text = clean(obs.get("text") or "").rpartition("\n")
        item = Input(situation=situation_of(Statement(text, prompt)))
        if (label := label_of(obs)) is not None:
            assert item.situation is not None
            item.example = build_example(
                self.formatter, item.situation, label, None, self.max_reply_tokens, random.Random()
            )
        return self.attach(obs, item, text.split(), item.example.target if item.example else ())

    def eval_step(self, batch: Batch) -> Output | None:
        self.model.eval()
        labelled = any(each.example for each in batch.inputs)
        if labelled:
            self.compute_loss(batch, self.generator)
        if labelled and self.skip_generation:
            return None
        drafts = [Draft(each.situation) for each in batch.inputs]
        with self.autocast():
            self.responder.write(drafts)
        return Output([draft.text for draft in drafts])
