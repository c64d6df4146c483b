"""A chatbot that remembers: what `nrq_bb2` and `nrq_generator` share."""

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

from parlai_nrq.agents.base.generating import GeneratingAgent, Input
from parlai_nrq.agents.base.helpers import Helpers
from parlai_nrq.agents.base.history import ConversationHistory, label_of
from parlai_nrq.agents.base.validation import add_self_chat_score, add_validation_args
from parlai_nrq.errors import NrqError
from parlai_nrq.generation.passages import Situation
from parlai_nrq.objectives.batch import OBJECTIVES, Objective
from parlai_nrq.objectives.examples import Contrast, build_example
from parlai_nrq.redundancy.conversation import Conversation, catch_up, within_budget
from parlai_nrq.redundancy.guard import Case
from parlai_nrq.redundancy.memory import Fact, Memory, StoredMemory
from parlai_nrq.redundancy.responder import Draft


class ChatAgent(GeneratingAgent):
    kind = "chat"
    history: ConversationHistory

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        group = parser.add_argument_group("NRQ training")
        group.add_argument(
            "--objective", choices=OBJECTIVES, default="unlikelihood", help="The training loss."
        )
        group.add_argument(
            "--negative-weight",
            type=float,
            default=4.0,
            help="Of the loss on redundant questions. The paper's is 1.",
        )
        group.add_argument(
            "--siblings",
            type=int,
            default=4,
            help="Hard positives and negatives a row, where the objective has them.",
        )
        group.add_argument(
            "--cringe-topk", type=int, default=5, help="Tokens that cringe samples a rival from."
        )
        add_validation_args(group)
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

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        # Opened first, so that a bad path costs no wait. Clones never get it: theirs are other chats.
        stored = StoredMemory(opt["memory_file"]) if opt.get("memory_file") and not shared else None
        super().__init__(opt, shared)
        self.history.lasting_memory = stored
        self.history.reset()

    def _set_up(self) -> None:
        super()._set_up()
        self.helpers = Helpers(self.opt, self.device)

    def build_objective(self) -> Objective:
        opt = self.opt
        return Objective(opt["objective"], opt["negative_weight"], opt["siblings"], opt["cringe_topk"])

    def build_history(self) -> ConversationHistory:
        return ConversationHistory()

    def vectorize(self, obs: Message, history: ConversationHistory, **_: Any) -> Message:
        if obs.is_padding():
            return obs
        conversation, label, training = history.conversation, label_of(obs), "labels" in obs
        # A reply's draws depend on its own chat alone, never on the batch that it is in.
        last = conversation.lines[-1].text if conversation.lines else ""
        seed = zlib.crc32(f"{self.opt.get('seed')} {len(conversation.lines)} {last}".encode(errors="replace"))
        item = Input(conversation=None if training else conversation, seed=seed)
        if label is not None:
            rng = random.Random(random.getrandbits(32) if training else label)
            situation = within_budget(self._recent(conversation.situation()), self.opt["max_facts"])
            item.example = build_example(
                self.formatter, situation, label, self._contrast(obs, rng), self.max_reply_tokens, rng
            )
            item.situation = None if training else situation
            obs.force_set("text_vec", self.formatter.context(situation.lines))  # for dynamic batching
            obs.force_set("labels_vec" if training else "eval_labels_vec", item.example.target)
        if self.rank_candidates and not training:
            item.candidates = tuple(obs.get("label_candidates") or ())
        obs.force_set("input", item)
        return obs

    def _recent(self, situation: Situation) -> Situation:
        return replace(situation, lines=situation.lines[-self.histsz :]) if self.histsz > 0 else situation

    def _contrast(self, obs: Message, rng: random.Random) -> Contrast | None:
        if "question_span" not in obs:
            return None
        if not obs.get("part_persona_negative"):
            return Contrast(obs["question_span"], redundant=obs.get("redundant", False))
        positives, negatives = [obs["part_persona_neutral"]], [obs["part_persona_negative"][0]]
        if self.objective.uses_siblings:
            others = [*obs["part_persona_negative"][1:], *obs["hard_negatives"]]
            for chosen, pool in ((positives, obs["hard_positives"]), (negatives, others)):
                chosen += rng.sample(pool, min(len(pool), self.objective.siblings))
        if self.objective.name == "mle" and "labels" in obs:
            negatives = []
        return Contrast(obs["question_span"], tuple(positives), tuple(negatives))

    def eval_step(self, batch: Batch) -> Output | None:
        inputs: list[Input] = batch.inputs
        if not inputs:
            return None
        if self.generator.training:
            self.model.eval()
        chats = [each.conversation for each in inputs if each.example is None and each.conversation]
        writes = bool(chats) or not self.skip_generation
        if chats:
            catch_up(chats, self.helpers.extractor)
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
                output.text_candidates = [self.responder.rank(d.situation, i.candidates) for d, i in ranked]
            if not writes:
                return output
            guarded = bool(chats) if self.opt["guard"] is None else self.opt["guard"]
            self.responder.write(drafts, self.helpers.guard if guarded else None, encoding)
        if examples:
            self._record_rates(drafts)
        output.text = [draft.text for draft in drafts]
        output.beam_texts = [draft.candidates for draft in drafts]
        return output

    def _draft(self, item: Input) -> Draft:
        conversation = item.conversation
        assert conversation is not None
        situation = item.situation or within_budget(
            self._recent(conversation.situation()), self.opt["max_facts"], self.helpers.embed
        )
        if self.opt["inference"] == "contrastive":
            self.responder.represent(conversation)
        return Draft(situation, conversation.statements(), item.seed, conversation.states)

    def _record_rates(self, drafts: Sequence[Draft]) -> None:
        cases = [Case(list(draft.asks(draft.text).values()), draft.statements) for draft in drafts]
        self.record("question_rate", AverageMetric, [(bool(case.asks), 1) for case in cases])
        if (judge := self.helpers.judge) is not None:
            verdicts = judge.judge(cases)
            self.record(
                "redundant_rate", AverageMetric, [(v.redundant, v.question is not None) for v in verdicts]
            )

    def receive_metrics(self, metrics_dict: dict[str, Any]) -> None:
        add_self_chat_score(self, metrics_dict)
        super().receive_metrics(metrics_dict)

    def next_steps(self) -> list[str]:
        model = f"-mf {shlex.quote(self.opt['model_file'])}"
        data = f" --nrq-data {shlex.quote(self.opt['nrq_data'])}" if self.opt.get("nrq_data") else ""
        return [
            f"parlai eval_model {model} -t nrq{data}",
            f"parlai self_chat {model}",
            f"parlai interactive {model}",
        ]

    @property
    def conversation(self) -> Conversation:
        return self.history.conversation

    @property
    def memory(self) -> Memory:
        """This chat's memory, with every turn so far taken in."""
        if self.conversation.unread:
            catch_up([self.conversation], self.helpers.extractor)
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
