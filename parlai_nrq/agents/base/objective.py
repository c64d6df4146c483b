"""The training objective: its flags, and the facts that it takes from a teacher's message."""

import random
from typing import Any

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.utils.misc import warn_once

from parlai_nrq.objectives.batch import OBJECTIVES, Objective
from parlai_nrq.objectives.examples import Contrast


def add_objective_args(group: Any) -> None:
    group.add_argument("--objective", choices=OBJECTIVES, default="unlikelihood", help="The training loss.")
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
    group.add_argument("--cringe-topk", type=int, default=5, help="Tokens that cringe samples a rival from.")


def objective_of(opt: Opt) -> Objective:
    return Objective(opt["objective"], opt["negative_weight"], opt["siblings"], opt["cringe_topk"])


def contrast_of(message: Message, objective: Objective, rng: random.Random) -> Contrast | None:
    """None for an ordinary row, which names no question."""
    if "question_span" not in message:
        return None
    span = message["question_span"]
    if message.get("redundant") or not message.get("part_persona_negative"):
        return Contrast(span, redundant=message.get("redundant", False))
    negative, *others = message["part_persona_negative"]
    positives, negatives = [message["part_persona_neutral"]], [negative]
    if objective.uses_siblings:
        others += message["hard_negatives"]
        for chosen, pool in ((positives, message["hard_positives"]), (negatives, others)):
            chosen += rng.sample(pool, min(len(pool), objective.siblings))
        if objective.name == "contrastive" and len(positives) == 1:
            warn_once(
                "Rows without hard_positives add nothing to the contrastive loss; nrq_build finds some."
            )
    if objective.name == "mle" and "labels" in message:
        negatives = []  # only neg_ppl needs them
    return Contrast(span, tuple(positives), tuple(negatives))
