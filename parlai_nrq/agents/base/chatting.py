"""A chatbot that learns from NRQ rows and replies under a guard: what `nrq_bb2` and `nrq_generator` share."""

import random
import shlex
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from parlai.core.message import Message
from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, Output

from parlai_nrq.agents.base.generating import Input
from parlai_nrq.agents.base.history import ConversationHistory, label_of
from parlai_nrq.agents.base.objective import add_objective_args, contrast_of, objective_of
from parlai_nrq.agents.base.remembering import RememberingAgent
from parlai_nrq.agents.base.validation import SelfChatScore
from parlai_nrq.generation.passages import Situation
from parlai_nrq.objectives.batch import Objective
from parlai_nrq.objectives.examples import build_example
from parlai_nrq.redundancy.conversation import told_in, within_budget
from parlai_nrq.redundancy.guard import Case
from parlai_nrq.redundancy.responder import Draft

# Most of what a partner has told is far from the question, and teaches a critic little.
_TOLD_IN_TRAINING = 4


class ChatAgent(RememberingAgent):
    kind = "chat"

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        group = parser.add_argument_group("NRQ training")
        add_objective_args(group)
        SelfChatScore.add_cmdline_args(group)
        return parser

    def _set_up(self) -> None:
        self.self_chat_score = SelfChatScore(self.opt) if self.opt["validation_seeds"] else None
        super()._set_up()

    def build_objective(self) -> Objective:
        return objective_of(self.opt, self.generator.veto is not None)

    def vectorize(self, obs: Message, history: ConversationHistory, **_: Any) -> Message:
        if obs.is_padding():
            return obs
        conversation, label, training = history.conversation, label_of(obs), "labels" in obs
        # A reply's draws depend on its own chat alone, never on the batch that it is in.
        last = conversation.lines[-1].text if conversation.lines else ""
        seed = zlib.crc32(f"{self.opt.get('seed')} {len(conversation.lines)} {last}".encode())
        item = Input(conversation=None if training else conversation, seed=seed)
        if self.rank_candidates and not training:
            item.candidates = tuple(obs.get("label_candidates") or ())
        if label is None:
            return self.attach(obs, item, self.formatter.context(conversation.lines))
        # Siblings are drawn apart, so that the objective cannot move the added fact, and with it pos_ppl.
        draws = random.getrandbits(32) if training else label
        contrast = contrast_of(obs, self.objective, random.Random(f"siblings {draws}"))
        situation = within_budget(self._recent(conversation.situation()), self.opt["max_facts"])
        rng, told = random.Random(draws), []
        if self.generator.critic:
            told = told_in(situation, conversation.statements())
        if self.trains_critic and training and not obs.get("redundant"):
            told = rng.sample(told, min(len(told), _TOLD_IN_TRAINING))
        item.example = build_example(
            self.formatter, situation, label, contrast, self.max_reply_tokens, rng, self.formatter.told(told)
        )
        item.situation = None if training else situation
        return self.attach(obs, item, self.formatter.context(situation.lines), item.example.target)

    def _recent(self, situation: Situation) -> Situation:
        return replace(situation, lines=situation.lines[-self.histsz :]) if self.histsz > 0 else situation

    def eval_step(self, batch: Batch) -> Output | None:
        inputs: list[Input] = batch.inputs
        if not inputs:
            return None
        if self.generator.training:
            self.model.eval()
        chats = [each.conversation for each in inputs if each.example is None and each.conversation]
        writes = bool(chats) or not self.skip_generation
        self._catch_up(*chats)
        if writes and self.opt["inference"] == "contrastive":
            self.responder.represent(*(each.conversation for each in inputs if each.conversation))
        drafts = [self._draft(each) for each in inputs] if writes or self.rank_candidates else []
        examples = [each.example for each in inputs if each.example]
        with self.autocast():
            encoding = None
            if examples:
                prompts = [prompt for example in examples for prompt in example.positives + example.negatives]
                prompts += [self.formatter.prompt(draft.situation) for draft in drafts]
                encoding = self.generator.encode(prompts) if prompts else None
                self.compute_loss(batch, partial(self.generator, encoding=encoding))
            output = Output()
            if self.rank_candidates:
                ranked = zip(drafts, inputs, strict=True)
                output.text_candidates = [self.responder.rank(d, i.candidates) for d, i in ranked]
            if not writes:
                return output
            guarded = bool(chats) if self.opt["guard"] is None else self.opt["guard"]
            self.responder.write(drafts, self.helpers.guard if guarded else None, encoding)
        if examples:
            self._record_rates(drafts, guarded)
        output.text = [draft.text for draft in drafts]
        output.beam_texts = [draft.candidates for draft in drafts]
        return output

    def _draft(self, item: Input) -> Draft:
        conversation = item.conversation
        assert conversation is not None
        situation = item.situation or within_budget(
            self._recent(conversation.situation()),
            self.opt["max_facts"],
            self.helpers.embed,
            conversation.fact_indexes,
        )
        return Draft(situation, conversation.statements(), item.seed, conversation.states, conversation.index)

    def _record_rates(self, drafts: Sequence[Draft], guarded: bool) -> None:
        cases = [Case(list(draft.asks(draft.text).values()), draft.statements) for draft in drafts]
        self.record("question_rate", AverageMetric, [(bool(case.asks), 1) for case in cases])
        if not (guarded and self.helpers.guard_is_judge) and (judge := self.helpers.judge) is not None:
            verdicts = judge.judge(cases)
            self.record(
                "redundant_rate", AverageMetric, [(v.redundant, v.question is not None) for v in verdicts]
            )

    def receive_metrics(self, metrics_dict: dict[str, Any]) -> None:
        if self.self_chat_score:
            self.self_chat_score.add_to(metrics_dict, self)
        super().receive_metrics(metrics_dict)

    def next_steps(self) -> list[str]:
        model = f"-mf {shlex.quote(self.opt['model_file'])}"
        data = f" --nrq-data {shlex.quote(self.opt['nrq_data'])}" if self.opt.get("nrq_data") else ""
        return [
            f"parlai eval_model {model} -t nrq{data}",
            f"parlai self_chat {model}",
            f"parlai interactive {model}",
        ]
