"""`-m nrq_generator`: any causal chat model, with both speakers' facts in its system prompt."""

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from parlai_nrq.agents.base.chatting import ChatAgent


class NrqGeneratorAgent(ChatAgent):
    causal = True
    default_start = "HuggingFaceTB/SmolLM2-135M-Instruct"

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        # Instruction-tuned models loop under beam search. Several samples give the guard a choice.
        parser.set_defaults(
            inference="nucleus",
            beam_size=4,
            temperature=0.7,
            beam_block_ngram=4,
            truncate=256,
            label_truncate=64,
        )
        return parser
