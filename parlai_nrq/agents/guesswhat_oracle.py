"""`-m guesswhat_oracle`: the baseline Oracle of de Vries et al. 2017."""

import shlex

import torch
from parlai.core.message import Message
from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, Output, TorchAgent

from parlai_nrq.agents.base.guesswhat import PlayerAgent
from parlai_nrq.guesswhat.games import ANSWERS
from parlai_nrq.guesswhat.oracle import Oracle
from parlai_nrq.objectives import losses


class GuesswhatOracleAgent(PlayerAgent):
    """Answers Yes, No or N/A, from the question and the target's category and box."""

    player = Oracle
    task = "guesswhat:oracle"

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        TorchAgent.add_cmdline_args(parser, partial_opt)
        cls.add_player_args(parser, partial_opt, epochs=16, batchsize=1024)
        return parser

    def understands(self, message: Message) -> bool:
        return "game" in message and "question" in message

    def _logits(self, batch: Batch) -> torch.Tensor:
        return self.model(*([message[field] for message in batch.messages] for field in ("game", "question")))

    def compute_loss(self, batch: Batch) -> torch.Tensor:
        return self._loss(self._logits(batch), [message["labels"][0] for message in batch.messages])

    def _loss(self, logits: torch.Tensor, answers: list[str]) -> torch.Tensor:
        each = losses.likelihood(
            logits, torch.tensor(list(map(ANSWERS.index, answers)), device=logits.device)
        )
        self.record_local_metric("loss", AverageMetric.many(each.tolist()))
        return each.mean()

    def eval_step(self, batch: Batch) -> Output | None:
        if not batch.messages:
            return None
        logits = self._logits(batch)
        if all("eval_labels" in message for message in batch.messages):
            self._loss(logits, [message["eval_labels"][0] for message in batch.messages])
        return Output([ANSWERS[index] for index in logits.argmax(1).tolist()])

    def next_steps(self) -> list[str]:
        flags = f"{self.data_flag()} --guesswhat-oracle {shlex.quote(self.opt['model_file'])}"
        return [f"parlai train_model -t guesswhat -o nrq/guesswhat_small{flags}"]
