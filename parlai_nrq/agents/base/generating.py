"""A ParlAI agent around a generator: its losses, perplexities and search."""

import math
from dataclasses import asdict, dataclass, fields
from typing import Any

import torch
from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch
from parlai.core.torch_generator_agent import PPLMetric, TorchGeneratorAgent

from parlai_nrq.agents.base.pretrained import PretrainedAgent
from parlai_nrq.chats.text import read_lines
from parlai_nrq.errors import NrqError
from parlai_nrq.generation.critic import Critic
from parlai_nrq.generation.forced_question import sentence_ends
from parlai_nrq.generation.generator import Generator
from parlai_nrq.generation.options import METHODS, SearchOptions
from parlai_nrq.generation.passages import Layout, Situation, build_formatter
from parlai_nrq.generation.reranking import UNDER_A_CRITIC
from parlai_nrq.generation.stored import (
    PRECISIONS,
    compute_dtype,
    open_for_inference,
    open_for_training,
    standalone,
    with_critic,
)
from parlai_nrq.generation.veto import THRESHOLD as VETO_THRESHOLD
from parlai_nrq.objectives.batch import CRITIC, Objective, batch_loss, mean_over_workers
from parlai_nrq.objectives.critic import critic_loss, with_costs
from parlai_nrq.objectives.examples import Example
from parlai_nrq.redundancy.conversation import Conversation
from parlai_nrq.redundancy.responder import Responder
from parlai_nrq.weights import Weights, snapshot

_MAX_REPLY_TOKENS = 128
_CRITIC_RATE = 2e-3


class Perplexity(PPLMetric):
    def value(self) -> float:
        """ParlAI's overflows when a run diverges, which would end it without a report."""
        try:
            return super().value()
        except OverflowError:
            return math.inf


@dataclass
class Input:
    """What one observation asks of the model."""

    example: Example | None = None
    situation: Situation | None = None
    conversation: Conversation | None = None
    seed: int = 0
    candidates: tuple[str, ...] = ()


class GeneratingAgent(PretrainedAgent, TorchGeneratorAgent):
    causal: bool

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        TorchGeneratorAgent.add_cmdline_args(parser, partial_opt)
        cls.add_pretrained_args(parser, partial_opt)
        group = parser.add_argument_group("NRQ generator")
        group.add_argument("--inference", choices=METHODS, default="greedy", help="The search method.")
        group.add_argument(
            "--precision",
            choices=PRECISIONS,
            default="auto",
            help="auto is bf16 on a GPU that has it, and else fp32; an x86 CPU then runs a model on weights "
            "rounded to fp16. int8 is for running on a CPU.",
        )
        group.add_argument("--dropout", type=float, help="Default: the backbone's own.")
        group.add_argument(
            "--checkpoint-activations", type="bool", default=False, help="Save memory by recomputing layers."
        )
        group.add_argument(
            "--contrastive-alpha", type=float, default=0.4, help="The penalty of --inference contrastive."
        )
        group.add_argument("--force-question", type="bool", default=False, help="Every reply asks something.")
        group.add_argument(
            "--veto-threshold",
            type=float,
            default=VETO_THRESHOLD,
            help="The doubt at which a model's veto sets in. 1 turns it off.",
        )
        group.add_argument(
            "--critic-weight",
            type=float,
            default=SearchOptions.critic_weight,
            help="How much a model's critic weighs in the search. 0 turns it off.",
        )
        group.add_argument(
            "--question-bonus",
            type=float,
            help=f"What a finished reply's score gains if it asks something. "
            f"Default: {UNDER_A_CRITIC['question_bonus']:g} under a critic, else 0.",
        )
        group.add_argument(
            "--topic-weight",
            type=float,
            help=f"How much a search prefers questions near the last turns. "
            f"Default: {UNDER_A_CRITIC['topic_weight']:g} under a critic, else 0.",
        )
        parser.set_defaults(skip_generation=None, beam_block_full_context=False)
        return parser

    def _set_up(self) -> None:
        super()._set_up()
        opt, backbone = self.opt, self.generator.backbone
        if backbone.is_causal != self.causal:
            kind, agent = (
                ("a causal model", "nrq_generator")
                if backbone.is_causal
                else ("an encoder-decoder", "nrq_bb2")
            )
            raise NrqError(f"{self.origin} is {kind}; use -m {agent}")
        if not 0 < opt["veto_threshold"] <= 1:
            raise NrqError(f"--veto-threshold must be above 0 and at most 1, not {opt['veto_threshold']}")
        if self.generator.veto:
            self.generator.veto.threshold = opt["veto_threshold"]
        self.objective = self.build_objective()
        self.formatter = build_formatter(backbone, self._layout())
        self.max_reply_tokens = min(self.label_truncate or _MAX_REPLY_TOKENS, backbone.max_positions - 2)
        self.responder = Responder(
            self.generator,
            self.formatter,
            self._search_options(),
            self._block_list(),
            opt["beam_block_full_context"],
            self._reranking("question_bonus"),
            self._reranking("topic_weight"),
        )

    def _reranking(self, option: str) -> float:
        if (weight := self.opt[option]) is None:
            return UNDER_A_CRITIC[option] if self.generator.critic and self.opt["critic_weight"] else 0.0
        if not 0 <= weight <= 1000:
            raise NrqError(f"--{option.replace('_', '-')} must be from 0 to 1000, not {weight}")
        return float(weight)

    @property
    def trains_critic(self) -> bool:
        return self.trains and self.opt.get("objective") == CRITIC

    def what_trains(self) -> tuple[str, float]:
        return ("its critic", _CRITIC_RATE) if self.trains_critic else super().what_trains()

    def build_model(self) -> Generator | Critic:
        opt = self.opt
        if self.trains_critic or not self.trains:
            generator = self.generator = open_for_inference(self.start, self.device, opt["precision"])
            if not self.trains:
                return generator
            generator.critic = generator.critic or Critic(generator.model.get_input_embeddings())
            return generator.critic.to(self.device).requires_grad_(True)
        if opt["precision"] == "int8":
            raise NrqError("--precision int8 is for running a model, not for training it")
        self.generator, self.header = open_for_training(
            self.start, self.device, opt["precision"], self.lora_rank, opt.get("veto", False)
        )
        self.generator.freezes_encoder = self.has_idle_weights = opt.get("freeze_encoder", False)
        self.generator.checkpoint_activations = opt["checkpoint_activations"]
        if opt["dropout"] is not None:
            _set_dropout(self.generator.model, opt["dropout"])
        return self.generator

    def build_objective(self) -> Objective:
        return Objective("mle")

    def _layout(self) -> Layout:
        """The starting model's layout, but for what the flags change."""
        named = {field.name: self.opt.get(field.name) for field in fields(Layout)}
        # --truncate has a default, which must not overrule the model's own.
        if self.opt["text_truncate"] or "truncate" in self.opt.get("override", {}):
            named["context_tokens"] = self.text_truncate or self.generator.backbone.max_positions
        elif "context_tokens" not in self.start.settings:
            named["context_tokens"] = self.text_truncate
        if named["passage_layout"] not in (None, self.start.settings.get("passage_layout")):
            usual = 1 if named["passage_layout"] == "paper" else Layout().facts_per_passage
            named["facts_per_passage"] = named["facts_per_passage"] or usual
        layout = Layout(
            **self.start.settings | {name: value for name, value in named.items() if value is not None}
        )
        if min(layout.facts_per_passage, layout.context_tokens) < 1:
            raise NrqError("--facts-per-passage and --text-truncate must be at least 1")
        return layout

    def _search_options(self) -> SearchOptions:
        opt = self.opt
        min_length = 0 if opt["inference"] == "greedy" else opt["beam_min_length"]  # as in ParlAI
        return SearchOptions(
            method=opt["inference"],
            beam_size=opt["beam_size"],
            min_length=min(min_length, self.max_reply_tokens - 1),
            max_length=self.max_reply_tokens,
            block_ngram=opt["beam_block_ngram"],
            context_block_ngram=opt["beam_context_block_ngram"],
            length_penalty=opt["beam_length_penalty"],
            top_k=opt["topk"],
            top_p=opt["topp"],
            temperature=opt["temperature"],
            alpha=opt["contrastive_alpha"],
            force_question=opt["force_question"],
            critic_weight=opt["critic_weight"],
        )

    def _block_list(self) -> tuple[tuple[int, ...], ...]:
        """Each phrase as ParlAI blocks it: in any common case, with and without a space before it."""
        path = self.opt.get("beam_block_list_filename")
        phrases = filter(None, map(str.strip, read_lines(path))) if path else ()
        cases = (case for p in phrases for case in (p, p.lower(), p.upper(), p.title(), p[0].upper() + p[1:]))
        return tuple(
            sorted({self.formatter.encode(space + case) for case in cases for space in ("", " ")} - {()})
        )

    def snapshot(self) -> Weights:
        changed = self.trains and not self.trains_critic
        weights = snapshot(self.generator.model, self.header) if changed else standalone(self.start)
        return with_critic(weights, self.generator.critic)

    def settings(self) -> dict[str, Any]:
        return asdict(self.formatter.layout)

    def set_interactive_mode(self, mode: bool, shared: Any = False) -> None:
        skip = self.opt.get("skip_generation")
        # Unless told otherwise, validation during training scores the labels and writes nothing.
        self.skip_generation = not mode and (self._should_initialize_optimizer() if skip is None else skip)

    def autocast(self) -> torch.autocast:
        halved = self.trains and compute_dtype(self.opt["precision"], self.device) == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, enabled=halved)

    def compute_loss(self, batch: Batch, model: Any = None) -> torch.Tensor:
        rows = [row for row, each in enumerate(batch.inputs) if each.example]
        examples = [batch.inputs[row].example for row in rows]

        def record(name: str, kind: type, values: list[float], counts: list[int]) -> None:
            by_row = dict(zip(rows, zip(values, counts, strict=True), strict=True))
            self.record(name, kind, [by_row.get(row, (0, 0)) for row in range(batch.batchsize)])

        critic = self.generator.critic
        of_critic = critic is not None and self.objective.name == CRITIC
        if critic and of_critic:
            scorer = self.model if batch.is_training else critic
            losses, weights = critic_loss(scorer, examples, self.device, borrows=batch.is_training)
            record("loss", AverageMetric, losses.tolist(), weights.tolist())
            if batch.is_training:  # The generator is not run, so there are no perplexities.
                return losses.sum() / max(mean_over_workers(weights.sum().item(), self.device), 1)
        with self.autocast():
            loss, sums = batch_loss(model or self.model, examples, self.objective)
        if critic:
            sums = with_costs(sums, critic, examples, sentence_ends(self.generator.backbone))
        lengths = [len(example.target) for example in examples]
        learned = [len(example.target) * bool(example.positives) for example in examples]
        if not of_critic:
            record("loss", AverageMetric, sums.loss, lengths)
        record("ppl", Perplexity, sums.reply_nll, learned)
        record("token_acc", AverageMetric, sums.reply_correct, learned)
        record(
            "pos_ppl", Perplexity, sums.positive_nll, [len(e.question) * bool(e.positives) for e in examples]
        )
        record(
            "neg_ppl", Perplexity, sums.negative_nll, [len(e.question) * bool(e.negatives) for e in examples]
        )
        return loss


def _set_dropout(model: Any, rate: float) -> None:
    if not 0 <= rate < 1:
        raise NrqError(f"--dropout must be at least 0 and under 1, not {rate}")
    # The fused encoder-decoders read the configuration; causal models run their own modules.
    model.config.dropout = model.config.dropout_rate = rate
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = rate
