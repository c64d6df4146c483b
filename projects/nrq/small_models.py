"""Training the fact extractor and the two classifiers."""

import calibration
import pair_data
from chat_models import BACKBONE
from layout import Run
from ship import ship

JUDGE_BASE = "cross-encoder/nli-deberta-v3-base"
DETECTOR_BASE = "cross-encoder/ms-marco-MiniLM-L12-v2"


def _on_pairs(run: Run, folder: str) -> str:
    return f"-m nrq_detector -t nrq:pairs --nrq-pairs {run.out / folder}"


def facts(run: Run) -> None:
    data = f"-m nrq_facts -t nrq:facts --nrq-chats {run.corpus('msc')} --nrq-held-out 0.01"
    run.train("facts", 1000, 160, f"{data} --backbone {BACKBONE} --lora-rank 16 -lr 2e-3")
    ship("facts", run.model("facts"))


def judge(run: Run) -> None:
    run.train(
        "judge", 1300, 128, f"{_on_pairs(run, 'pairs')} --backbone {JUDGE_BASE} --lora-rank 16 -lr 6e-4"
    )
    ship("judge", run.model("judge"))


def judge_2(run: Run) -> None:
    run.train("judge_2", 480, 96, f"{_on_pairs(run, 'doubtful')} --init-model {run.model('judge')} -lr 3e-4")
    ship("judge", run.model("judge_2"))
    calibration.calibrate_and_score(run, "judge")


def detector(run: Run) -> None:
    flags = f"--backbone {DETECTOR_BASE} --lora-rank 32 -lr 1.5e-3"
    run.train("detector", 1500, 128, f"{_on_pairs(run, 'pairs')} {flags}")
    ship("detector", run.model("detector"))


def detector_2(run: Run) -> None:
    pair_data.gather_distilled(run)
    flags = f"--init-model {run.model('detector')} -lr 1.2e-3"
    run.train("detector_2", 1200, 256, f"{_on_pairs(run, 'distilled')} {flags}")
    ship("detector", run.model("detector_2"))
    calibration.calibrate_and_score(run, "detector")
