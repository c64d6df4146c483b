"""A short run of every training method, from one start, on the same rows and with equally many updates."""

from chat_models import mix, rows
from layout import BASELINE, Run

_UNLIKELIHOOD = "--objective unlikelihood --negative-weight 2"
METHODS = {
    "mle": "--objective mle",
    "unlikelihood": _UNLIKELIHOOD,
    "unlikelihood_aug": "--objective unlikelihood_aug --siblings 1 --negative-weight 2",
    "contrastive": "--objective contrastive --siblings 1 --negative-weight 0.2",
    "cringe": "--objective cringe --negative-weight 2",
    "unlikelihood_self_play": _UNLIKELIHOOD,
    "veto": "--objective mle --veto true",
    "critic": "--objective critic",
}


def train(run: Run, method: str) -> None:
    tasks = ["methods", "self_play"] if method.endswith("self_play") else ["methods"]
    data = f"{mix({rows(run, name): 1 for name in tasks})} --init-model {BASELINE}"
    # A self-play row is redundant because of one of its many facts, so those must stay in view.
    inputs = "--max-facts 24 --text-truncate 24"
    run.train(method, 40, 12, f"{data} {inputs} --freeze-encoder true -lr 1e-3 {METHODS[method]}", seed=3)
