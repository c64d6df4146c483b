"""The second round of chat models. All continue `warm`, and those compared get equally many updates."""

from chat_models import BATCH, CORPUS_SHARES, mix
from layout import Run

ROWS_SHARE = 130
SHORT_STEPS, FIRST_STEPS, SECOND_STEPS = 250, 800, 700
AUGMENTED = "--objective unlikelihood_aug --siblings 2 --negative-weight 2"
METHODS = {
    "mle": "--objective mle",
    "unlikelihood": "--objective unlikelihood --negative-weight 2",
    "unlikelihood_aug": AUGMENTED,
    "contrastive": "--objective contrastive --siblings 2 --negative-weight 0.2",
    "cringe": "--objective cringe --negative-weight 2",
    "self_play": AUGMENTED,
}


def _continue(
    run: Run, name: str, start: str, steps: int, flags: str, self_play: tuple[int, int] | None = None
) -> None:
    """Plain dialogue and NRQ rows in each batch. `self_play` adds the rows up to a round, at a share."""
    rows = f"nrq:nrq_data={run.out / 'rows' / 'all'}"
    shares = {f"nrq:chats:nrq_chats={run.annotated(name)}": share for name, share in CORPUS_SHARES.items()}
    shares[rows] = ROWS_SHARE
    if self_play:
        shares[f"nrq:nrq_data={run.out / 'self_play' / str(self_play[0]) / 'all'}"] = self_play[1]
    # Each stage needs its own order of the data, or it would read the same rows as the one before.
    stage = 2 if start == "warm" else 3
    run.train(
        name, steps, BATCH, f"{mix(shares)} -et {rows} --init-model {run.model(start)} {flags}", seed=stage
    )


def short(run: Run, method: str) -> None:
    _continue(
        run,
        method,
        "warm",
        SHORT_STEPS,
        f"{METHODS[method]} -lr 1.5e-3",
        (1, 50) if method == "self_play" else None,
    )


def chat_base(run: Run) -> None:
    from ship import ship

    _continue(run, "chat_base_2", "warm", FIRST_STEPS + SECOND_STEPS, "--objective mle -lr 1.5e-3")
    ship("chat_base", run.model("chat_base_2"))


def chat_start(run: Run) -> None:
    _continue(run, "chat_start", "warm", FIRST_STEPS, f"{AUGMENTED} -lr 2e-3")


def chat(run: Run) -> None:
    from ship import ship

    _continue(run, "chat_2", "chat_start", SECOND_STEPS, f"{AUGMENTED} -lr 1.2e-3", (2, 50))
    ship("chat", run.model("chat_2"))
