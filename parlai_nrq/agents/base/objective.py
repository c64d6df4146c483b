"""The training objective: its flags, and the facts that it takes from a teacher's message."""

import random
from typing import Any

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.utils.misc import warn_once

from parlai_nrq.errors import NrqError
from parlai_nrq.objectives.batch import CRITIC, OBJECTIVES, Objective
from parlai_nrq.objectives.examples import Contrast


def add_objective_args(group: Any) -> None:
    group.add_argument(
        "--objective",
        choices=(*OBJECTIVES, CRITIC),
        default="unlikelihood",
        help="The training loss. critic trains a small network that steers the search, and nothing else.",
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
    group.add_argument("--cringe-topk", type=int, default=5, help="Tokens that cringe samples a rival from.")
    group.add_argument(
        "--veto",
        type="bool",
        default=False,
        help="Also teach the model to veto its own redundant questions. A model that has a veto keeps it.",
    )
    group.add_argument("--veto-weight", type=float, default=3.0, help="Of the veto's loss.")


def objective_of(opt: Opt, has_veto: bool) -> Objective:
    if opt["veto"] and opt["objective"] == CRITIC:
        raise NrqError("--objective critic leaves the generator as it is, so it cannot teach it a --veto")
    veto_weight = opt["veto_weight"] if has_veto else 0.0
    return Objective(
        opt["objective"], opt["negative_weight"], opt["siblings"], opt["cringe_topk"], veto_weight
    )


def contrast_of(message: Message, objective: Objective, rng: random.Random) -> Contrast | None:
    """None for an ordinary row, which names no question."""
    if "question_span" not in message:
        return None
    span = message["question_span"]
    if message.get("redundant") or not message.get("part_persona_negative"):
        harmless = (
            message.get("hard_positives", ()) if objective.name == CRITIC and "labels" in message else ()
        )
        return Contrast(span, tuple(harmless), redundant=message.get("redundant", False))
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
    elif objective.veto_weight and "labels" in message:
        # A veto that met only unrelated facts would take every related one for an answer.
        positives = [rng.choice([*positives, *message["hard_positives"]])]
    if not objective.uses_negatives and "labels" in message:
        negatives = []  # only neg_ppl needs them
    return Contrast(span, tuple(positives), tuple(negatives))
