"""Stopping early on perplexity and self-chat redundancy combined (section 5.4)."""

from typing import Any

from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt
from parlai.utils import logging
from parlai.utils.misc import nice_report

from parlai_nrq.agents.base.helpers import NONE
from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy.audit import audit_chats
from parlai_nrq.worlds.nrq import continue_chats, read_seeds

METRIC = "combined"


class SelfChatScore:
    @staticmethod
    def add_cmdline_args(group: Any) -> None:
        group.add_argument(
            "--validation-seeds",
            nargs="+",
            default=(),  # ParlAI fails on None where an --init-model's .opt holds a list
            metavar="FILE",
            help=f"Continue these chats at each validation; report {METRIC} = ppl * (1 + redundant_rate). "
            f"Stop on it with -vmt {METRIC} -vmm min.",
        )
        group.add_argument(
            "--validation-turns", type=int, default=20, help="Turns added to each validation seed."
        )

    def __init__(self, opt: Opt) -> None:
        if opt["judge"] == NONE:
            raise NrqError("--validation-seeds needs a --judge")
        if opt.get("validation_metric") == METRIC and opt.get("validation_metric_mode") != "min":
            raise NrqError(f"a lower {METRIC} is better, so -vmt {METRIC} needs -vmm min")
        self._seeds, self._turns = read_seeds(opt["validation_seeds"]), opt["validation_turns"]

    def add_to(self, report: dict[str, Any], agent: Any) -> None:
        # The model is judged on its own, without the guard.
        unguarded = type(agent)(agent.opt, agent.share() | {"opt": Opt(agent.opt, guard=False)})
        chats = continue_chats([unguarded], self._seeds, self._turns)
        # An undertrained model's babble must not be taken for another language, and stop the run.
        audit = audit_chats(chats, agent.helpers.judge, assume_english=True)
        scores = {
            "redundant_rate": audit.redundant_rate,
            "question_rate": audit.question_rate,
            METRIC: float(report["ppl"]) * (1 + audit.redundant_rate),
        }
        logging.report(f"self-chat:\n{nice_report(scores)}")  # the rest of the report is already logged
        report.update({name: AverageMetric(score) for name, score in scores.items()})
