"""Training the shipped chat models. `warm` needs a GPU; what follows it fits two cores."""

from layout import CORPORA, Run

BACKBONE = "google/flan-t5-small"
# Percent of the plain dialogue. MSC has the long chats, so it counts most.
CORPUS_SHARES = dict(zip(CORPORA, (36, 15, 13, 8, 16, 7, 5), strict=True))
BATCH = 128


def mix(shares: dict[str, int]) -> str:
    weights = ",".join(map(str, shares.values()))
    return f"-m nrq_bb2 -t {','.join(shares)} --multitask-weights {weights} --nrq-held-out 0 --dropout 0"


def warm(run: Run) -> None:
    """Likelihood on plain dialogue."""
    tasks = mix({f"nrq:chats:nrq_chats={run.corpus(name)}": share for name, share in CORPUS_SHARES.items()})
    run.train(
        "warm", 2400, BATCH, f"{tasks} -et nrq --backbone {BACKBONE} --lora-rank 32 -lr 2e-3 --objective mle"
    )


def _on_rows(run: Run, rows: str, start: str, facts: int, context: int) -> str:
    return (
        f"-m nrq_bb2 -t nrq --nrq-data {run.out / 'rows' / rows} --init-model {run.model(start)} "
        f"--max-facts {facts} --text-truncate {context} --dropout 0"
    )


def _ship(run: Run, name: str) -> None:
    from ship import ship

    ship(name, run.model(name), context_tokens=128)


def chat_base(run: Run) -> None:
    run.train("chat_base", 280, 12, f"{_on_rows(run, 'all', 'warm', 8, 48)} --objective mle -lr 1e-3", seed=2)
    _ship(run, "chat_base")


def chat(run: Run) -> None:
    """Unlikelihood takes hold soonest on short rows with few facts. The last stage has whole rows again."""
    stages = (
        ("chat_a", 196, 12, _on_rows(run, "all", "warm", 8, 48), "--negative-weight 2 -lr 1e-3"),
        ("chat_b", 249, 24, _on_rows(run, "short", "chat_a", 4, 24), "--negative-weight 3 -lr 2e-3"),
        ("chat", 70, 14, _on_rows(run, "msc", "chat_b", 20, 128), "--negative-weight 1.5 -lr 7e-4"),
    )
    for seed, (name, steps, batch, data, flags) in enumerate(stages, 2):
        run.train(name, steps, batch, f"{data} --objective unlikelihood {flags}", seed)
    _ship(run, "chat")
