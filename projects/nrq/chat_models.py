"""Training the chat models. All continue `warm`, and those that are compared get equally many updates."""

from layout import CORPORA, Run

BACKBONE = "google/flan-t5-small"
# Percent of the plain dialogue. MSC has the long chats, so it counts most.
CORPUS_SHARES = dict(zip(CORPORA, (36, 15, 13, 8, 16, 7, 5), strict=True))
ROWS_SHARE = 130
BATCH, SHORT_STEPS, FIRST_STEPS, SECOND_STEPS = 128, 200, 650, 600
AUGMENTED = "--objective unlikelihood_aug --siblings 2 --negative-weight 2"
METHODS = {
    "mle": "--objective mle",
    "unlikelihood": "--objective unlikelihood --negative-weight 2",
    "unlikelihood_aug": AUGMENTED,
    "contrastive": "--objective contrastive --siblings 2 --negative-weight 0.2",
    "cringe": "--objective cringe --negative-weight 2",
    "self_play": AUGMENTED,
}


def _mix(shares: dict[str, int]) -> str:
    weights = ",".join(map(str, shares.values()))
    return f"-m nrq_bb2 -t {','.join(shares)} --multitask-weights {weights} --nrq-held-out 0 --dropout 0"


def warm(run: Run) -> None:
    """Likelihood on plain dialogue."""
    mix = _mix({f"nrq:chats:nrq_chats={run.corpus(name)}": share for name, share in CORPUS_SHARES.items()})
    run.train(
        "warm", 2400, BATCH, f"{mix} -et nrq --backbone {BACKBONE} --lora-rank 32 -lr 2e-3 --objective mle"
    )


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
        name, steps, BATCH, f"{_mix(shares)} -et {rows} --init-model {run.model(start)} {flags}", seed=stage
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

    _continue(run, "chat_base", "warm", FIRST_STEPS + SECOND_STEPS, "--objective mle -lr 1.5e-3")
    ship("chat_base", run.model("chat_base"))


def chat_start(run: Run) -> None:
    _continue(run, "chat_start", "warm", FIRST_STEPS, f"{AUGMENTED} -lr 2e-3")


def chat(run: Run) -> None:
    from ship import ship

    _continue(run, "chat", "chat_start", SECOND_STEPS, f"{AUGMENTED} -lr 1.2e-3", (2, 50))
    ship("chat", run.model("chat"))
