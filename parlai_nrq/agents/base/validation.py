"""Stopping early on perplexity and self-chat redundancy combined (section 5.4)."""

from typing import Any

from parlai.core.metrics import AverageMetric
from parlai.core.opt import Opt

from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy.audit import audit_chats

METRIC = "combined"


def add_validation_args(group: Any) -> None:
    group.add_argument(
        "--validation-seeds",
        nargs="+",
        metavar="FILE",
        help=f"Continue these chats at each validation, and report {METRIC} = ppl * (1 + redundant_rate). "
        f"Stop on it with -vmt {METRIC} -vmm min.",
    )
    group.add_argument(
        "--validation-turns", type=int, default=20, help="Turns added to each validation seed."
    )


def add_self_chat_score(agent: Any, report: dict[str, Any]) -> None:
    from parlai_nrq.worlds.nrq import continue_chats, read_seeds

    opt = agent.opt
    if not opt.get("validation_seeds"):
        return
    if agent.helpers.judge is None:
        raise NrqError("--validation-seeds needs a --judge")
    # The model is judged on its own, without the guard.
    unguarded = type(agent)(opt, agent.share() | {"opt": Opt(opt, guard=False)})
    chats = continue_chats([unguarded], read_seeds(opt["validation_seeds"]), opt["validation_turns"])
    audit = audit_chats(chats, agent.helpers.judge)
    report["redundant_rate"] = AverageMetric(audit.redundant_rate)
    report["question_rate"] = AverageMetric(audit.question_rate)
    report[METRIC] = AverageMetric(float(report["ppl"]) * (1 + audit.redundant_rate))
