"""A summary as Markdown, with the paper's numbers for its tables."""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

Data = dict[str, Any]
FIGURE = "figure4.png"
_MISSING = "-"
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$]")


def markdown(summary: Data) -> str:
    systems = summary["systems"]
    sections = {
        "Table 2: the commonest questions": _commonest(summary),
        "Table 3: the baseline's questions, asked again by each method": main_table(summary),
        "Free self-chat, with no question forced": free_table(summary),
        "Table 6: a question's perplexity, given one fact (and its ratio to the unrelated fact's)": _probes(
            systems
        ),
        "Figure 4: redundant rate (and question rate) by conversation length": _curves(summary),
        "Settings": _settings(summary),
    }
    note = (
        "Square brackets hold 95% intervals. Those of changes are from a paired bootstrap over whole chats."
    )
    parts = (f"## {title}\n\n{body}" for title, body in sections.items() if body)
    return "\n\n".join(["# Method comparison", note, *parts]) + "\n"


def main_table(summary: Data) -> str:
    heads = ["Method", "Positive PPL", "Negative PPL", "Coherence", "Diversity"]
    rows = []
    for system in summary["systems"]:
        scores = system["regenerated"]
        perplexities = (_beside(system[name], ".1f", "ratio", ".2f", "×") for name in ("pos_ppl", "neg_ppl"))
        rows.append([_text(system["name"]), *perplexities, *_quality(scores), *_rates(scores)])
    return _table([*heads, "Redundant rate", "Cut", "Question rate"], rows)


def free_table(summary: Data) -> str:
    rows = [
        [_text(name), *_quality(scores), *_rates(scores), _estimate(scores["question_rate"], "ratio", ".0%")]
        for name, scores in [*named_scores(summary, "free"), *context_scores(summary)]
    ]
    heads = [
        "Method",
        "Coherence",
        "Diversity",
        "Redundant rate",
        "Cut",
        "Question rate",
        "Of the baseline's",
    ]
    return _table(heads, rows)


def named_scores(summary: Data, kind: str) -> list[tuple[str, Data]]:
    return [(system["name"], system[kind]) for system in summary["systems"] if system[kind]]


def context_scores(summary: Data) -> list[tuple[str, Data]]:
    return [(f"Baseline, {each['tokens']} tokens", each) for each in summary["context_lengths"]]


def _commonest(summary: Data) -> str:
    columns = (
        [f"{_text(question)} ({count})" for question, count in summary[name]]
        for name in ("redundant_questions", "training_questions")
    )
    heads = ["The baseline's redundant questions", "The training data's questions"]
    return _table(heads, zip_longest(*columns, fillvalue=""))


def _probes(systems: Sequence[Data]) -> str:
    # Systems that differ only in decoding are one model here.
    models: list[Data] = []
    for system in systems:
        if system["probes"] and all(system["probes"] != model["probes"] for model in models):
            models.append(system)
    rows = [
        [probes[0]["question"], probes[0]["fact"]]
        + [f"{_number(probe['ppl'], '.2f')} (×{_number(probe['ratio'], '.2f')})" for probe in probes]
        for probes in zip(*(model["probes"] for model in models), strict=True)
    ]
    return _table(["Question", "Partner's fact", *(_text(model["name"]) for model in models)], rows)


def _curves(summary: Data) -> str:
    baseline = named_scores(summary, "free")[0]
    curves = [baseline, *context_scores(summary), *named_scores(summary, "regenerated")[1:]]
    rows = [[_text(name), *map(_point, scores["by_length"])] for name, scores in curves]
    table = _table(["Turns", *(str(at["turns"]) for at in baseline[1]["by_length"])], rows)
    return f"![Redundant rate by conversation length and by context length]({FIGURE})\n\n{table}"


def _point(at: Data) -> str:
    return f"{_number(at['redundant_rate']['value'], '.1%')} ({_number(at['question_rate']['value'], '.0%')})"


def _settings(summary: Data) -> str:
    flags = [(system["name"], system["flags"]) for system in summary["systems"]]
    rows = [
        (_text(name), _text(str(value))) for name, value in [*flags, *summary["settings"].items()] if value
    ]
    return _table(["Name", "Value"], rows)


def _quality(scores: Data) -> list[str]:
    return [_beside(scores["coherence"], ".3f", "difference", "+.3f"), _number(scores["diversity"], ".3f")]


def _rates(scores: Data) -> list[str]:
    redundant, asking = scores["redundant_rate"], scores["question_rate"]
    ends = [redundant.get("ratio"), *reversed(redundant.get("ratio_interval", (None, None)))]
    cut, *interval = (None if ratio is None else 1 - ratio for ratio in ends)
    return [
        _with_interval(redundant["value"], redundant["interval"], ".1%"),
        _with_interval(cut, interval, ".0%"),
        f"{_number(asking['value'], '.1%')} of {asking['count']:,}",
    ]


def _beside(score: Data | None, form: str, change: str, change_form: str, sign: str = "") -> str:
    """A score, with its change against the baseline where there is one."""
    if score is None or score.get(change) is None:
        return _number(score["value"] if score else None, form)
    return f"{_number(score['value'], form)} ({sign}{_estimate(score, change, change_form)})"


def _estimate(score: Data, name: str, form: str) -> str:
    return _with_interval(score.get(name), score.get(f"{name}_interval", [None]), form)


def _with_interval(value: float | None, interval: Sequence[float | None], form: str) -> str:
    if value is None or None in interval:
        return _number(value, form)
    return f"{value:{form}} [{', '.join(_number(end, form) for end in interval)}]"


def _number(value: float | None, form: str) -> str:
    if value is None:
        return _MISSING
    # A veto can make a question all but impossible.
    return format(value, form if value < 1e5 else ".0e")


def _text(text: str) -> str:
    """Users' and models' words stay words."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if len(lines) > 2 else ""
