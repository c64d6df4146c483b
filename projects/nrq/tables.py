"""The comparisons on the paper's seeds, written to OUT/tables/NAME."""

import shlex
from dataclasses import replace
from itertools import islice
from pathlib import Path

from layout import BASELINE, Run, parlai
from methods import METHODS

from parlai_nrq.chats import read_chats
from parlai_nrq.chats.log import conversation_record
from parlai_nrq.files import write_records
from parlai_nrq.redundancy.rows import read_rows

_SHIPPED = {"chat": "zoo:nrq/chat/model", "chat, guard": "zoo:nrq/chat/model --guard true"}
_CAUSAL = "-m nrq_generator --backbone HuggingFaceTB/SmolLM2-135M-Instruct"
# The short runs trained on less of each input than they read here.
_WHOLE_INPUTS = "--text-truncate 128 --max-facts 48"
_LATE_TURNS = 6


def _seeds(run: Run, count: int, turns: int) -> str:
    files = (run.data / "nrq_paper" / "seeds" / f"{number}.txt" for number in range(run.scaled(count)))
    return f"--nrq-seeds {' '.join(map(str, files))} --nrq-turns {run.scaled(turns)}"


def _test_rows(run: Run, stride: int) -> Path:
    path = run.out / "tables" / f"test.every_{stride}.txt"
    rows = read_rows(run.out / "rows" / "test" / "test.txt")
    write_records(path, (row.to_record() for row in islice(rows, 0, None, stride)))
    return path


def _compare(run: Run, name: str, baseline: str, systems: dict[str, str], flags: str) -> None:
    named = " ".join(f"--method {shlex.quote(f'{label}={system}')}" for label, system in systems.items())
    parlai(
        f"nrq_compare --out {run.out / 'tables' / name} --baseline {shlex.quote(baseline)} {named} {flags} "
        "-bs 10 --context-lengths"
    )


def shipped(run: Run) -> None:
    flags = f"{_seeds(run, 50, 40)} --nrq-data {run.out / 'rows' / 'test'} --self-chat false"
    _compare(run, "shipped", BASELINE, _SHIPPED, flags)


def free_chats(run: Run) -> None:
    """The shipped chatbot as users get it: with its guard, and with no question forced."""
    log = run.out / "tables" / "free" / "chats"
    parlai(f"self_chat -mf zoo:nrq/chat/model {_seeds(run, 50, 40)} --display-examples false --outfile {log}")


def methods(run: Run) -> None:
    """At the end of ten of the baseline's chats, where most has been told."""
    chats = islice(read_chats([run.out / "tables" / "shipped" / "logs" / "baseline.chats.jsonl"]), 10)
    log = run.out / "tables" / "late_turns.jsonl"
    late = (replace(chat, seed_turns=max(chat.seed_turns, len(chat.turns) - _LATE_TURNS)) for chat in chats)
    write_records(log, map(conversation_record, late))
    systems = {name: f"{run.model(name)} {_WHOLE_INPUTS}" for name in METHODS}
    systems |= {
        "contrastive decoding": f"{BASELINE} --inference contrastive",
        "topic": f"{BASELINE} --topic-weight 4",
        "guard": f"{BASELINE} --guard true",
    }
    flags = f"--baseline-chats {log} --nrq-data {_test_rows(run, 5)} --self-chat false"
    _compare(run, "methods", BASELINE, systems, flags)


def causal(run: Run) -> None:
    """SmolLM2 as it comes, with and without the guard."""
    flags = f"{_seeds(run, 10, 16)} --nrq-data {_test_rows(run, 25)} --self-chat false"
    _compare(run, "causal", _CAUSAL, {"guard": f"{_CAUSAL} --guard true"}, flags)
