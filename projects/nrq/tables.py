"""The comparisons on the paper's 50 seeds, written to OUT/tables/NAME/comparison.md."""

import shlex
from concurrent.futures import ThreadPoolExecutor

import torch
from layout import Run, parlai
from long_chat_models import METHODS

_CAUSAL = "-m nrq_generator --backbone HuggingFaceTB/SmolLM2-135M-Instruct"


def _compare(run: Run, name: str, baseline: str, methods: dict[str, str], lengths: str = "") -> None:
    """On a GPU each method first runs in a process of its own; the last call gathers their results."""
    command = (
        f"nrq_compare --out {run.out / 'tables' / name} --nrq-seeds {run.data / 'nrq_paper' / 'seeds'} "
        f"--nrq-turns {run.scaled(40)} --nrq-data {run.out / 'rows' / 'all'} --split test "
        f"-bs 128 --baseline {baseline}"
    )
    flags = [f"--method {shlex.quote(f'{label}={method}')}" for label, method in methods.items()]
    if torch.cuda.is_available():
        with ThreadPoolExecutor(len(flags)) as pool:
            list(pool.map(parlai, [f"{command} {flag} --context-lengths {lengths}" for flag in flags]))
    parlai(f"{command} {' '.join(flags)} --context-lengths {lengths}")


def methods(run: Run) -> None:
    trained = {name: str(run.model(name)) for name in METHODS if name != "mle"}
    _compare(run, "methods", str(run.model("mle")), trained)


def shipped(run: Run) -> None:
    base, chat = "zoo:nrq/chat_base/model", "zoo:nrq/chat/model"
    systems = {
        "Contrastive decoding": f"{base} --inference contrastive",
        "Guard": f"{base} --guard true",
        "chat": chat,
        "chat, contrastive decoding": f"{chat} --inference contrastive",
        "chat, guard": f"{chat} --guard true",
    }
    _compare(run, "shipped", base, systems, "64 512")


def causal(run: Run) -> None:
    """SmolLM2 as it comes, on ten seeds, with and without the guard."""

    def talk(guard: bool) -> None:
        log = run.out / "tables" / "causal" / f"guard_{guard}".lower()
        parlai(
            f"self_chat {_CAUSAL} --nrq-seeds {run.data / 'nrq_paper' / 'seeds'} "
            f"--num-self-chats {run.scaled(10)} --nrq-turns {run.scaled(40)} --guard {guard} "
            f"--display-examples false --outfile {log}"
        )

    with ThreadPoolExecutor(2 if torch.cuda.is_available() else 1) as pool:
        list(pool.map(talk, (False, True)))
