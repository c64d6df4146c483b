"""The recipe's steps, and what each waits on."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from layout import CORPORA, Run
from long_chat_models import METHODS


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


step("pairs", "pair_data.labelled")
step("search", "search_model.train", needs="pairs")
step("facts", "small_models.facts")
step("judge", "small_models.judge", needs="pairs")
step("detector", "small_models.detector", needs="pairs")
for corpus in CORPORA:
    step(f"annotate_{corpus}", "chat_data.annotate", corpus, needs="facts")
    step(f"mine_{corpus}", "chat_data.mine", corpus, needs=f"annotate_{corpus} judge search")
step("mine_held_out", "chat_data.mine_held_out", needs="judge search")
step("rows", "chat_data.gather_rows", needs=f"mine_held_out {each('mine')}")
step("warm", "chat_models.warm")
step("chat_base", "chat_models.chat_base", needs="warm rows")
step("chat", "chat_models.chat", needs="warm rows")
for name in ("judge", "detector"):
    # After the mining, which judges single pairs and so keeps the threshold of 0.5.
    step(f"score_{name}", "calibration.calibrate_and_score", name, needs=f"{name} rows")
SHIPPED = list(STEPS)

# A second round, which needs a GPU: more labels and distillation, longer chat training, and self-play.
for corpus in CORPORA:
    step(f"distil_{corpus}", "pair_data.distilled", corpus, needs=f"annotate_{corpus} judge search")
step("distil_written", "pair_data.distilled_written", needs="judge search")
step("doubtful", "pair_data.doubtful", needs="pairs")
step("judge_2", "small_models.judge_2", needs=f"score_judge doubtful distil_written {each('distil')}")
step("distil_families", "pair_data.distilled_families", needs="judge_2")
step("detector_2", "small_models.detector_2", needs="score_detector distil_families")
step("seeds", "chat_data.seeds")
step("self_play_1", "chat_data.self_play", "warm", 1, needs="warm seeds facts search detector")
for method in METHODS:
    needs = "warm rows self_play_1" if method == "self_play" else "warm rows"
    step(method, "long_chat_models.short", method, needs=needs)
step("self_play_2", "chat_data.self_play", "unlikelihood_aug", 2, needs="unlikelihood_aug self_play_1")
step("chat_base_2", "long_chat_models.chat_base", needs="chat_base")
step("chat_start", "long_chat_models.chat_start", needs="warm rows")
step("chat_2", "long_chat_models.chat", needs="chat chat_start self_play_2")
step("methods_table", "tables.methods", needs=f"judge_2 {' '.join(METHODS)}")
step("main_table", "tables.shipped", needs="judge_2 detector_2 chat_2 chat_base_2")
step("causal_table", "tables.causal", needs="judge_2 detector_2 facts")
