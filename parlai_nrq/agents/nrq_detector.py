"""`-m nrq_detector`: the redundancy classifier, on any encoder."""

import shlex
from typing import Any

import torch
import torch.nn.functional as F
from parlai.core.message import Message
from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, Output, TorchAgent
from parlai.core.torch_classifier_agent import ConfusionMatrixMetric

from parlai_nrq.agents.base.history import ConversationHistory, label_of
from parlai_nrq.agents.base.pretrained import PretrainedAgent
from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy.classifier import Classifier
from parlai_nrq.redundancy.pairs import parse_ask
from parlai_nrq.weights import Weights, snapshot


class NrqDetectorAgent(PretrainedAgent):
    """Reads a question with a persona on the line below, and says "yes" if that makes it redundant."""

    kind = "classifier"
    default_batch_size = 32
    has_idle_weights = True  # such as XLNet's mask embedding
    default_start = "zoo:nrq/detector/model"

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        TorchAgent.add_cmdline_args(parser, partial_opt)
        cls.add_pretrained_args(parser, partial_opt)
        parser.add_argument_group("NRQ classifier").add_argument(
            "--chat-threshold",
            type=float,
            help="The probability at which the guard and the audit flag a question, saved with the model. "
            "A question meets many facts, so it usually lies above the 0.5 that decides one pair.",
        )
        parser.set_defaults(validation_metric="accuracy", use_reply="none")
        return parser

    def build_model(self) -> Classifier:
        if (threshold := self.opt["chat_threshold"]) is not None and not 0 < threshold < 1:
            raise NrqError(f"--chat-threshold must lie between 0 and 1, not {threshold}")
        if not (self.trains or self.start.tensors):
            raise NrqError(f"{self.origin} is no classifier until it is trained; name a trained one with -mf")
        if not self.trains:
            return Classifier.for_inference(self.start, self.device)
        classifier, self.header = Classifier.for_training(self.start, self.lora_rank)
        return classifier.to(self.device)

    def build_history(self) -> ConversationHistory:
        return ConversationHistory()

    def snapshot(self) -> Weights:
        return snapshot(self.module.model, self.header) if self.trains else self.start

    def settings(self) -> dict[str, Any]:
        threshold = self.opt.get("chat_threshold")
        if threshold is None:
            return self.start.settings
        kept = {name: value for name, value in self.start.settings.items() if name != "reply_threshold"}
        return kept | {"threshold": threshold}

    def vectorize(self, obs: Message, history: ConversationHistory, **_: Any) -> Message:
        history.reset()
        if obs.is_padding():
            return obs
        question, _newline, persona = (obs.get("text") or "").rpartition("\n")
        label = label_of(obs)
        if not question or label not in (None, "yes", "no"):
            raise NrqError(
                "nrq_detector reads a question with a persona on the line below, as -t nrq:pairs gives"
            )
        target = None if label is None else obs.get("score", float(label == "yes"))
        ask = str(parse_ask(question))
        return self.attach(obs, (ask, persona, target), f"{ask} {persona}".split())

    def compute_loss(self, batch: Batch) -> torch.Tensor:
        asks, personas, _ = zip(*batch.inputs, strict=True)
        return self._loss(batch, self.model(asks, personas))

    def _loss(self, batch: Batch, logits: torch.Tensor) -> torch.Tensor:
        targets = logits.new_tensor([target for _, _, target in batch.inputs])
        losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        self.record_local_metric("loss", AverageMetric.many(losses.tolist()))
        return losses.mean()

    @torch.no_grad()
    def eval_step(self, batch: Batch) -> Output | None:
        if not batch.inputs:
            return None
        self.model.eval()
        asks, personas, targets = zip(*batch.inputs, strict=True)
        logits = self.module(asks, personas)
        verdicts = ["yes" if logit >= 0 else "no" for logit in logits.tolist()]
        if None not in targets:
            self._loss(batch, logits)
            labels = ["yes" if target >= 0.5 else "no" for target in targets]
            for name, word in (("redundant_f1", "yes"), ("non_redundant_f1", "no")):
                self.record_local_metric(
                    name, ConfusionMatrixMetric.compute_metrics(verdicts, labels, word)[2]
                )
        return Output(verdicts, probability=logits.sigmoid().tolist())

    def next_steps(self) -> list[str]:
        model = shlex.quote(self.opt["model_file"])
        return [f"parlai nrq_audit CHATS --judge {model}", f"parlai interactive --guard-model {model}"]
