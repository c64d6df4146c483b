"""Training the shipped chat models. `warm` needs a GPU; what follows it fits two cores."""

from layout import CORPORA, Run

BACKBONE = "google/flan-t5-small"
# Percent of the plain dialogue. MSC has the long chats, so it counts most.
CORPUS_SHARES = dict(zip(CORPORA, (36, 15, 13, 8, 16, 7, 5), strict=True))


def mix(shares: dict[str, int]) -> str:
    weights = ",".join(map(str, shares.values()))
    return f"-m nrq_bb2 -t {','.join(shares)} --multitask-weights {weights} --nrq-held-out 0 --dropout 0"


def rows(run: Run, name: str) -> str:
    return f"nrq:nrq_data={run.out / 'rows' / name}"


def plain(run: Run, corpus: str) -> str:
    return f"nrq:chats:nrq_chats={run.corpus(corpus)}"


def continuing(run: Run, start: str, shares: dict[str, int], facts: int, context: int) -> str:
    """The flags that train `start` further on a mix of tasks. Fewer facts and less context train faster."""
    return (
        f"{mix(shares)} -et {rows(run, 'all')} --init-model {run.model(start)} "
        f"--max-facts {facts} --text-truncate {context}"
    )


def warm(run: Run) -> None:
    """Likelihood on plain dialogue."""
    tasks = mix({plain(run, name): share for name, share in CORPUS_SHARES.items()})
    run.train(
        "warm", 2400, 128, f"{tasks} -et nrq --backbone {BACKBONE} --lora-rank 32 -lr 2e-3 --objective mle"
    )


def _ship(run: Run, name: str, share: float | None = None) -> None:
    from ship import blend, ship

    ship(name, run.model(name) if share is None else blend(run, name, "chat", share), context_tokens=128)


def chat_base_start(run: Run) -> None:
    data = continuing(run, "warm", {rows(run, "all"): 1}, 8, 48)
    run.train("chat_base_start", 280, 12, f"{data} --objective mle -lr 1e-3", seed=2)


def chat_base(run: Run) -> None:
    """The last stage has inputs as long as a real chat's."""
    flags = "--freeze-encoder true --objective mle"
    data = continuing(run, "chat_base_start", {rows(run, "medium"): 4, plain(run, "msc"): 1}, 14, 56)
    run.train("chat_base_b", 595, 4, f"{data} {flags} -lr 2e-4", seed=5)
    data = continuing(run, "chat_base_b", {rows(run, "msc"): 14, plain(run, "msc"): 3}, 32, 128)
    run.train("chat_base", 64, 10, f"{data} {flags} -lr 3e-4", seed=6)
    _ship(run, "chat_base")


def _train_critic(run: Run, name: str, start: str, steps: int, rate: float) -> None:
    data = continuing(run, start, {rows(run, name): 1}, 48, 128)
    run.train(name, steps, 64, f"{data} --objective critic -lr {rate} -wdecay 0.05 --betas 0.9,0.98")


def chat_start(run: Run) -> None:
    """The baseline, with a critic."""
    _train_critic(run, "chat_start", "chat_base", 2800, 4e-3)


def chat(run: Run) -> None:
    """The critic's second round, on many more indirect answers."""
    _train_critic(run, "chat", "chat_start", 1200, 2e-3)
    _ship(run, "chat", 0.7)
