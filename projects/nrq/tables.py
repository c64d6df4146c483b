"""The comparisons on the paper's seeds, written to OUT/tables/NAME."""

import shlex
from itertools import islice

from layout import Run, parlai
from methods import METHODS

from parlai_nrq.files import write_records
from parlai_nrq.redundancy.rows import read_rows

_CAUSAL = "-m nrq_generator --backbone HuggingFaceTB/SmolLM2-135M-Instruct"
# The short runs trained on less of each input than they read here.
_WHOLE_INPUTS = "--text-truncate 128 --max-facts 48"


def _seeds(run: Run, count: int, turns: int) -> str:
    files = (run.data / "nrq_paper" / "seeds" / f"{number}.txt" for number in range(run.scaled(count)))
    return f"--nrq-seeds {' '.join(map(str, files))} --nrq-turns {run.scaled(turns)}"


def _compare(run: Run, name: str, baseline: str, systems: dict[str, str], flags: str) -> None:
    named = " ".join(f"--method {shlex.quote(f'{label}={system}')}" for label, system in systems.items())
    parlai(
        f"nrq_compare --out {run.out / 'tables' / name} --baseline {shlex.quote(baseline)} {named} {flags} "
        "--context-lengths"
    )


def shipped(run: Run) -> None:
    systems = {"chat": "zoo:nrq/chat/model", "chat, guard": "zoo:nrq/chat/model --guard true"}
    flags = f"{_seeds(run, 50, 40)} --nrq-data {run.out / 'rows' / 'all'}"
    _compare(run, "shipped", "zoo:nrq/chat_base/model", systems, flags)


def methods(run: Run) -> None:
    rows = run.out / "tables" / "methods.test.txt"
    test = read_rows(run.out / "rows" / "all" / "test.txt")
    write_records(rows, (row.to_record() for row in islice(test, 0, None, 5)))
    systems = {name: f"{run.model(name)} {_WHOLE_INPUTS}" for name in METHODS}
    baseline = systems.pop("mle")
    systems |= {
        "contrastive decoding": f"{baseline} --inference contrastive",
        "guard": f"{baseline} --guard true",
    }
    _compare(run, "methods", baseline, systems, f"{_seeds(run, 10, 16)} --nrq-data {rows} --self-chat false")


def causal(run: Run) -> None:
    """SmolLM2 as it comes, with and without the guard."""
    for guard in ("false", "true"):
        log = run.out / "tables" / "causal" / f"guard_{guard}"
        parlai(
            f"self_chat {_CAUSAL} {_seeds(run, 10, 20)} --guard {guard} "
            f"--display-examples false --outfile {log}"
        )
