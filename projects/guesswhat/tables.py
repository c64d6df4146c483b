"""The paper's Tables 1 to 3, and one for the methods past the paper."""

from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Any

from experiments import Experiments, Method, Training

from parlai_nrq.guesswhat.display import format_score, markdown_table
from parlai_nrq.guesswhat.metrics import accuracy_p_value, harmonic_summaries, score
from parlai_nrq.guesswhat.questioner import Strategy, question_search

BEAM = question_search("beam", 20)
_UNLIKELIHOOD = Training(unlikelihood=True)

BASELINE = Method("GDSE-SL (100-0)")
MAIN_MIX = Method("50-50 fixed", Training(0.5))
MIXES = [
    Method("75-25 fixed", Training(0.25)),
    Method("75-25 variable", Training(0.25, variable=True)),
    MAIN_MIX,
    Method("50-50 variable", Training(0.5, variable=True)),
]
ALL_GENERATED = [Method("0-100 fixed", Training(1)), Method("0-100 variable", Training(1, variable=True))]
CONTROLS = [
    *(Method(f"{share:.0%} of answers swapped", Training(swap=share)) for share in (0.05, 0.2)),
    *(Method(f"a repeat in {share:.0%} of games", Training(repeat=share)) for share in (0.05, 0.2)),
]
_INFORMATIVE = Strategy(BEAM, block_answered=True, choose="informative")
_BAYES = replace(_INFORMATIVE, guess_by="answers")
OTHER_DECODING = [
    Method("GDSE-SL, beam search", strategy=Strategy(BEAM)),
    Method("GDSE-SL, nucleus sampling", strategy=Strategy(question_search("nucleus"))),
]
PAST_THE_PAPER = [
    Method("unlikelihood", _UNLIKELIHOOD),
    Method("blocking", strategy=Strategy(BEAM, block_answered=True)),
    Method("blocking + informative", strategy=_INFORMATIVE),
    Method("blocking + informative + Bayes", strategy=_BAYES),
    Method("all four", _UNLIKELIHOOD, _BAYES),
]
_METRICS = ("acc", "grq", "mo", "nq", "nq_share", "gr")
_HEADINGS = {"words": "Words", "nq_share": "NQ %", "summary": "Summary", "p": "p", "seeds": "Seeds"}


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: list[dict[str, Any]]

    def markdown(self) -> str:
        header = ["", *(_HEADINGS.get(column, column.upper()) for column in self.columns)]
        cells = [[row["label"], *(_cell(row, column) for column in self.columns)] for row in self.rows]
        return f"### {self.title}\n\n{markdown_table(header, cells)}\n"


def _cell(row: dict[str, Any], column: str) -> str:
    if column == "seeds":
        return str(row[column])
    spread = row.get(f"{column}_sd")
    return format_score(column, row[column]) + (
        "" if spread is None else f" ± {format_score(column, spread)}"
    )


def result_row(lab: Experiments, method: Method, seeds: list[int], split: str) -> dict[str, Any]:
    """Means over the seeds. p is the largest of their McNemar tests against the same seed's GDSE-SL."""
    runs = {seed: lab.played(method, seed, split) for seed in seeds}
    scores: list[Any] = [score(run, lab.text) for run in runs.values()]
    row: dict[str, Any] = {"label": method.label, "seeds": len(seeds), "by_seed": scores, "p": None}
    row |= {name: fmean(each[name] for each in scores) for name in _METRICS}
    if len(seeds) > 1:
        row |= {f"{name}_sd": stdev(each[name] for each in scores) for name in ("acc", "grq")}
    if method != BASELINE:
        row["p"] = max(accuracy_p_value(lab.played(BASELINE, seed, split), run) for seed, run in runs.items())
    return row


def training_sets(lab: Experiments, seed: int) -> Table:
    methods = [BASELINE, *MIXES, *ALL_GENERATED]
    rows = [{"label": method.label, **score(lab.training_set(method.training, seed))} for method in methods]
    return Table("Table 1: the training sets", ("words", "mo", "grq"), rows)


def mixed_batches(lab: Experiments, seed: int, split: str) -> Table:
    rows = [result_row(lab, method, [seed], split) for method in (BASELINE, *MIXES)]
    for row, summary in zip(rows, harmonic_summaries(rows), strict=True):
        row["summary"] = summary
    return Table("Table 2: mixed batches", (*_METRICS, "summary", "p"), rows)


def controls(lab: Experiments, seed: int, split: str) -> Table:
    rows = [result_row(lab, method, [seed], split) for method in (BASELINE, MAIN_MIX, *CONTROLS)]
    return Table("Table 3: the controls", (*_METRICS, "p"), rows)


def main_comparison(lab: Experiments, seeds: list[int], split: str) -> Table:
    rows = [
        result_row(lab, method, seeds, split)
        for method in (BASELINE, MAIN_MIX, *OTHER_DECODING, *PAST_THE_PAPER)
    ]
    return Table("The main comparison", ("seeds", *_METRICS, "p"), rows)


def best_method(lab: Experiments, seed: int) -> Method:
    """The most accurate on the validation games, among those that repeat in 1% of games at most."""
    rows = {method: result_row(lab, method, [seed], "valid") for method in PAST_THE_PAPER}
    return max(rows, key=lambda method: (rows[method]["grq"] <= 1, rows[method]["acc"]))
