"""`-m nrq_bb2`: any encoder-decoder, with both speakers' facts fused in the decoder."""

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from projects.blenderbot2.agents.blenderbot2 import BlenderBot2FidAgent

from parlai_nrq.agents.base.chatting import ChatAgent
from parlai_nrq.weights import Weights


class NrqBb2Agent(ChatAgent, BlenderBot2FidAgent):
    """BlenderBot 2 in its memory-only mode, without the retrievers that this mode never needs."""

    causal = False
    default_start = "zoo:nrq/chat_base/model"

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        group = parser.add_argument_group("NRQ passages")
        group.add_argument(
            "--passage-layout",
            choices=["packed", "paper"],
            help="packed encodes the context once; paper repeats it by each fact. Default: the model's.",
        )
        group.add_argument("--facts-per-passage", type=int, help="Default: 6 when packed, 1 for paper.")
        group.add_argument(
            "--freeze-encoder", type="bool", default=False, help="Train the decoder alone, which is faster."
        )
        parser.set_defaults(
            inference="beam", beam_size=10, beam_min_length=20, beam_block_ngram=3, beam_context_block_ngram=3
        )
        return parser

    def adopt(self, path: str) -> Weights:
        # BlenderBot 2 has only ever seen its memories beside the context.
        return Weights(self.kind, path, settings={"passage_layout": "paper", "facts_per_passage": 3})
