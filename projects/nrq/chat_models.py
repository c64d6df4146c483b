"""Training the shipped chat models. `warm` needs a GPU; what follows it fits two cores."""

from layout import CORPORA, Run

BACKBONE = "google/flan-t5-small"
# Percent of the plain dialogue. MSC has the long chats, so it counts most.
CORPUS_SHARES = dict(zip(CORPORA, (36, 15, 13, 8, 16, 7, 5), strict=True))
# Updates after `warm`. The baseline gets as many as all of `chat`'s stages.
_UNLIKELIHOOD_STEPS, _VETO_STEPS, _BASE_START_STEPS = (196, 249, 70), (360, 64), 280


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


def _ship(run: Run, name: str) -> None:
    from ship import ship

    ship(name, run.model(name), context_tokens=128)


def _medium_rows(run: Run, start: str) -> str:
    shares = {rows(run, "medium"): 4, plain(run, "msc"): 1}
    return f"{continuing(run, start, shares, 14, 56)} --freeze-encoder true --objective mle"


def _whole_rows(run: Run, start: str, others: dict[str, int]) -> str:
    """Inputs as long as a real chat's."""
    shares = {rows(run, "msc"): 14, plain(run, "msc"): 3} | others
    return f"{continuing(run, start, shares, 32, 128)} --freeze-encoder true --objective mle"


def chat_base_start(run: Run) -> None:
    data = continuing(run, "warm", {rows(run, "all"): 1}, 8, 48)
    run.train("chat_base_start", _BASE_START_STEPS, 12, f"{data} --objective mle -lr 1e-3", seed=2)


def chat_base(run: Run) -> None:
    steps = sum(_UNLIKELIHOOD_STEPS) + _VETO_STEPS[0] - _BASE_START_STEPS
    run.train("chat_base_b", steps, 4, f"{_medium_rows(run, 'chat_base_start')} -lr 2e-4", seed=5)
    run.train("chat_base", _VETO_STEPS[1], 10, f"{_whole_rows(run, 'chat_base_b', {})} -lr 3e-4", seed=6)
    _ship(run, "chat_base")


def chat_start(run: Run) -> None:
    """Unlikelihood takes hold soonest on short rows with few facts. The last stage has whole rows again."""
    stages = (
        ("chat_a", 12, "warm", "all", 8, 48, "--negative-weight 2 -lr 1e-3"),
        ("chat_b", 24, "chat_a", "short", 4, 24, "--negative-weight 3 -lr 2e-3"),
        ("chat_start", 14, "chat_b", "msc", 20, 128, "--negative-weight 1.5 -lr 7e-4"),
    )
    for number, (name, batch, start, data, facts, context, flags) in enumerate(stages):
        flags += f" {continuing(run, start, {rows(run, data): 1}, facts, context)} --objective unlikelihood"
        run.train(name, _UNLIKELIHOOD_STEPS[number], batch, flags, seed=2 + number)


def chat_veto(run: Run) -> None:
    run.train(
        "chat_veto", _VETO_STEPS[0], 20, f"{_medium_rows(run, 'chat_start')} --veto true -lr 1e-3", seed=5
    )


def chat(run: Run) -> None:
    flags = _whole_rows(run, "chat_veto", {rows(run, "self_play"): 4})
    run.train("chat", _VETO_STEPS[1], 20, f"{flags} --veto-weight 2 -lr 5e-4", seed=6)
    _ship(run, "chat")
