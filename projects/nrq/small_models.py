"""Training the fact extractor and the two classifiers."""

import pair_data
from chat_models import BACKBONE
from layout import Run
from ship import blend, ship

# Each classifier's updates and flags, in its first and its second round.
_STARTS = {
    "judge": (1300, "--backbone cross-encoder/nli-deberta-v3-base --lora-rank 16 -lr 6e-4"),
    "detector": (1500, "--backbone cross-encoder/ms-marco-MiniLM-L12-v2 --lora-rank 32 -lr 1.5e-3"),
}
_REFINEMENTS = {"judge": (160, "-lr 3e-4"), "detector": (330, "-lr 7e-4")}


def _on_pairs(run: Run, folder: str) -> str:
    return f"-m nrq_detector -t nrq:pairs --nrq-pairs {run.out / folder}"


def facts(run: Run) -> None:
    data = f"-m nrq_facts -t nrq:facts --nrq-chats {run.corpus('msc')} --nrq-held-out 0.01"
    run.train("facts", 1000, 160, f"{data} --backbone {BACKBONE} --lora-rank 16 -lr 2e-3")
    ship("facts", run.model("facts"))


def start_classifier(run: Run, name: str) -> None:
    steps, flags = _STARTS[name]
    run.train(f"{name}_start", steps, 128, f"{_on_pairs(run, 'pairs')} {flags}")
    ship(name, run.model(f"{name}_start"))


def refine_classifier(run: Run, name: str) -> None:
    pair_data.refining(run, name)
    steps, flags = _REFINEMENTS[name]
    start = f"--init-model {run.model(f'{name}_start')}"
    run.train(name, steps, 32, f"{_on_pairs(run, f'refine_{name}')} {start} {flags}")
    ship(name, blend(run, name, "classifier", 0.5) if name == "detector" else run.model(name))
