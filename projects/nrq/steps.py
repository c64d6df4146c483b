"""The recipe's steps, and what each waits on."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from layout import CORPORA, Run
from methods import METHODS


class Step(NamedTuple):
    work: Callable[[Run], None]
    needs: tuple[str, ...]
    after: tuple[str, ...]
    """Steps that replace a shipped model which this one uses. They come first if they run at all."""


CLASSIFIERS = ("judge", "detector")
STEPS: dict[str, Step] = {}


def step(name: str, function: str, *args: Any, needs: str = "", after: str = "") -> None:
    """`module.function(run, *args)`, imported only in the process that runs it."""
    module, _, attribute = function.partition(".")
    STEPS[name] = Step(
        lambda run: getattr(import_module(module), attribute)(run, *args),
        tuple(needs.split()),
        tuple(after.split()),
    )


def each(prefix: str) -> str:
    return " ".join(f"{prefix}_{name}" for name in CORPORA)


step("pairs", "pair_data.labelled")
step("search", "search_model.train", needs="pairs")
step("score_search", "search_model.score", needs="search")
step("facts", "small_models.facts")
for name in CLASSIFIERS:
    step(f"{name}_start", "small_models.start_classifier", name, needs="pairs")
for corpus in CORPORA:
    step(f"annotate_{corpus}", "chat_data.annotate", corpus, needs="facts")
    step(f"mine_{corpus}", "chat_data.mine", corpus, needs=f"annotate_{corpus} judge_start search")
step("mine_valid", "chat_data.mine_msc", "all", "valid", needs="judge_start detector_start search")
step("rows", "chat_data.gather_rows", needs=f"mine_valid {each('mine')}")
for name in CLASSIFIERS:
    # After the mining, which uses the first judge.
    step(name, "small_models.refine_classifier", name, needs=f"{name}_start rows")
    step(f"score_{name}", "calibration.calibrate_and_score", name, needs=name)
step("warm", "chat_models.warm")
step("chat_base_start", "chat_models.chat_base_start", needs="warm rows")
step("chat_base", "chat_models.chat_base", needs="chat_base_start")
step("self_play", "chat_data.self_play", after="chat_base score_detector")
_BY_DETECTOR = "train", "--judge detector --screen none"
step("msc_rows", "chat_data.mine_msc", "by_detector", *_BY_DETECTOR, after="score_detector")
step("chat_start_rows", "critic_data.rows", "chat_start", "all", needs="rows self_play")
step("chat_start", "chat_models.chat_start", needs="chat_base chat_start_rows")
step("chat_rows", "critic_data.rows", "chat", "by_detector", "critic_families", needs="msc_rows self_play")
step("chat", "chat_models.chat", needs="chat_start chat_rows")
SHIPPED = list(STEPS)

step("test_rows", "chat_data.mine_msc", "test", "test", after="score_judge score_detector")
step("method_rows", "chat_data.mine_msc", "methods", *_BY_DETECTOR, 8, after="score_detector")
for method in METHODS:
    step(method, "methods.train", method, needs="method_rows self_play")
step("main_table", "tables.shipped", needs="test_rows", after="chat")
step("free_chats", "tables.free_chats", after="chat")
step("methods_table", "tables.methods", needs=f"main_table {' '.join(METHODS)}")
step("causal_table", "tables.causal", needs="test_rows")
step("bb2_rate", "calibration.bb2_rate", after="score_judge")
