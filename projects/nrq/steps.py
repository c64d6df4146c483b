"""The recipe's steps, with their settings and what each waits on."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from layout import CORPORA, Run

JUDGE_BASE = "cross-encoder/nli-deberta-v3-base"
DETECTOR_BASE = "cross-encoder/ms-marco-MiniLM-L12-v2"
CHAT_BASE = "google/flan-t5-small"
# MSC has the long chats, so it counts most.
CORPUS_WEIGHTS = dict(zip(CORPORA, (36, 15, 13, 8, 16, 7, 5), strict=True))


class Step(NamedTuple):
    work: Callable[[Run], None]
    needs: tuple[str, ...]


STEPS: dict[str, Step] = {}


def step(name: str, *needs: str) -> Callable[[Callable[[Run], None]], None]:
    return lambda work: STEPS.update({name: Step(work, needs)})


def call(function: str, *args: Any) -> Callable[[Run], None]:
    """`module.function`, imported only in the process that runs it."""
    module, _, name = function.partition(".")
    return lambda run: getattr(import_module(module), name)(run, *args)


def ship(run: Run, name: str, model: str | None = None) -> None:
    import_module("ship").ship(name, run.model(model or name))


step("pairs")(call("pair_data.labelled"))


@step("judge", "pairs")
def _(run: Run) -> None:
    data = f"-m nrq_detector -t nrq:pairs --nrq-pairs {run.out / 'pairs'}"
    run.train("judge", 1300, 128, f"{data} --backbone {JUDGE_BASE} --lora-rank 16 -lr 6e-4")
    ship(run, "judge")


@step("facts")
def _(run: Run) -> None:
    data = f"-m nrq_facts -t nrq:facts --nrq-chats {run.corpus('msc')} --nrq-held-out 0.01"
    run.train("facts", 1000, 160, f"{data} --backbone {CHAT_BASE} --lora-rank 16 -lr 2e-3")
    ship(run, "facts")


@step("search", "pairs")
def _(run: Run) -> None:
    call("search_model.train")(run)
    ship(run, "search")


@step("detector_start", "pairs")
def _(run: Run) -> None:
    data = f"-m nrq_detector -t nrq:pairs --nrq-pairs {run.out / 'pairs'}"
    run.train("detector_start", 1500, 128, f"{data} --backbone {DETECTOR_BASE} --lora-rank 32 -lr 1.5e-3")


@step("warm")
def _(run: Run) -> None:
    """Likelihood on plain dialogue: the common start of every chat model."""
    tasks = ",".join(f"nrq:chats:nrq_chats={run.corpus(name)}" for name in CORPORA)
    run.train(
        "warm",
        2400,
        128,
        f"-m nrq_bb2 -t {tasks} --multitask-weights {','.join(map(str, CORPUS_WEIGHTS.values()))} "
        f"--nrq-held-out 0 -et nrq --backbone {CHAT_BASE} --lora-rank 32 -lr 2e-3 --objective mle --dropout 0",
    )


for _name in CORPORA:
    # MSC's facts are people's; every other corpus gets the extractor's.
    step(f"annotate_{_name}", "facts")(call("chat_data.annotate", _name))
    step(f"distil_{_name}", f"annotate_{_name}", "judge", "search")(call("pair_data.distilled", _name))
step("distil_written", "judge", "search")(call("pair_data.distilled_written"))


@step("detector", "detector_start", "distil_written", *(f"distil_{name}" for name in CORPORA))
def _(run: Run) -> None:
    call("pair_data.gather_distilled")(run)
    data = f"-m nrq_detector -t nrq:pairs --nrq-pairs {run.out / 'distilled'}"
    run.train("detector", 1200, 256, f"{data} --init-model {run.model('detector_start')} -lr 1e-3")
    ship(run, "detector")


for _name in CORPORA:
    step(f"mine_{_name}", f"annotate_{_name}", "judge", "search")(call("chat_data.mine", _name))
step("mine_held_out", "judge", "search")(call("chat_data.mine_held_out"))
step("rows", "mine_held_out", *(f"mine_{name}" for name in CORPORA))(call("chat_data.gather_rows"))
step("seeds")(call("chat_data.seeds"))
