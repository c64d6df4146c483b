"""The recipe's steps, and what each waits on."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from chat_models import METHODS
from layout import CORPORA, Run


class Step(NamedTuple):
    work: Callable[[Run], None]
    needs: tuple[str, ...]


STEPS: dict[str, Step] = {}


def step(name: str, function: str, *args: Any, needs: str = "") -> None:
    """`module.function(run, *args)`, imported only in the process that runs it."""
    module, _, attribute = function.partition(".")
    STEPS[name] = Step(
        lambda run: getattr(import_module(module), attribute)(run, *args), tuple(needs.split())
    )


def each(prefix: str) -> str:
    return " ".join(f"{prefix}_{name}" for name in CORPORA)


# A first judge mines the chat models' rows and scores the detector's pairs; a second round then refines it.
step("pairs", "pair_data.labelled")
step("search", "search_model.train", needs="pairs")
step("facts", "small_models.facts")
step("judge_start", "small_models.judge_start", needs="pairs")
step("detector_start", "small_models.detector_start", needs="pairs")
for corpus in CORPORA:
    step(f"annotate_{corpus}", "chat_data.annotate", corpus, needs="facts")
    step(f"distil_{corpus}", "pair_data.distilled", corpus, needs=f"annotate_{corpus} judge_start search")
    step(f"mine_{corpus}", "chat_data.mine", corpus, needs=f"annotate_{corpus} judge_start search")
step("distil_written", "pair_data.distilled_written", needs="judge_start search")
step("mine_held_out", "chat_data.mine_held_out", needs="judge_start search")
step("rows", "chat_data.gather_rows", needs=f"mine_held_out {each('mine')}")
step("doubtful", "pair_data.doubtful", needs="pairs")
step("judge", "small_models.judge", needs=f"doubtful rows distil_written {each('distil')}")
step("distil_families", "pair_data.distilled_families", needs="judge")
step("detector", "small_models.detector", needs="detector_start distil_families")

step("seeds", "chat_data.seeds")
step("warm", "chat_models.warm")
step("self_play_1", "chat_data.self_play", "warm", 1, needs="warm seeds facts search detector_start")
for method in METHODS:
    step(method, "chat_models.short", method, needs="warm rows" + " self_play_1" * (method == "self_play"))
step("self_play_2", "chat_data.self_play", "unlikelihood_aug", 2, needs="unlikelihood_aug self_play_1")
step("chat_base", "chat_models.chat_base", needs="warm rows")
step("chat_start", "chat_models.chat_start", needs="warm rows")
step("chat", "chat_models.chat", needs="chat_start self_play_2")

step("score_judge", "calibration.score", "judge", needs="judge")
step("score_detector", "calibration.score", "detector", needs="detector")
step("methods_table", "tables.methods", needs=f"judge {' '.join(METHODS)}")
step("main_table", "tables.shipped", needs="judge detector chat chat_base")
step("causal_table", "tables.causal", needs="judge detector facts")
