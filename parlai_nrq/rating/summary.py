"""A study's scores as text."""

from parlai_nrq.chats.text import one_line
from parlai_nrq.rating.scores import Scores

_LISTED_DISPUTES = 20
_PERCENTAGES = ("redundant_rate", "win_rate", "accuracy")


def summary(scores: Scores) -> str:
    lines = [
        f"{scores['rated']:,} of {scores['items']:,} items rated by {one_line(', '.join(scores['raters']))}; "
        f"{scores['undecided']:,} without a majority"
    ]
    for system, measures in scores["systems"].items():
        lines += [
            "",
            system,
            *(f"  {_label(name):16}{_figure(name, value)}" for name, value in measures.items()),
        ]
    lines.append("")
    for test in scores["tests"]:
        lines.append(
            f"{' against '.join(test['systems'])}, {_label(test['measure'])}: "
            f"p = {_number(test['p'], '.3g')} ({test['test']} test, {test['pairs']:,} pairs)"
        )
    if len(scores["systems"]) > 1 and not scores["tests"]:
        lines.append("No paired test: no decided items share a history or a game.")
    agreement = scores["agreement"]
    if agreement["items"]:
        lines.append(
            f"Agreement: {agreement['observed']:.1%} on {agreement['items']:,} items, "
            f"Krippendorff's alpha {_number(agreement['alpha'], '.2f')}"
        )
    else:
        lines.append("Agreement: unknown, as no item has two votes")
    if disputed := sorted(scores["disputed"], key=lambda item: item["verdict"] is not None):
        lines += ["", f"Disputed items: {len(disputed):,}"]
        for item in disputed[:_LISTED_DISPUTES]:
            votes, verdict = " v ".join(item["answers"].values()), item["verdict"] or "undecided"
            lines.append(f"  item {item['item']}: {votes} -> {verdict}  {one_line(item['text'])}")
        if len(disputed) > _LISTED_DISPUTES:
            lines.append("  --json lists the rest")
    return "\n".join(lines)


def _label(name: str) -> str:
    return name.replace("_", " ")


def _number(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)


def _figure(name: str, estimate: Scores | int) -> str:
    if isinstance(estimate, int):
        return f"{estimate:,}"
    if estimate["value"] is None:
        return "n/a"
    style = ".1%" if name in _PERCENTAGES else ".2f"
    low, high = (_number(bound, style) for bound in estimate["interval"])
    return f"{estimate['value']:{style}} (95% interval {low} to {high}) on {estimate['items']:,} items"
