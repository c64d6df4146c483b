"""Figure 4: the redundant rate as chats grow, by method and by context length."""

import math
from typing import IO, Any

from parlai_nrq.comparison.tables import context_scores, named_scores

_COLOURS = 10
_MARKERS = "osD^"


def draw_figure(summary: dict[str, Any], file: IO[bytes]) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    panels = {"By method, at the baseline's questions": named_scores(summary, "regenerated")}
    if by_context := context_scores(summary):
        panels["By context length, in free self-chat"] = [named_scores(summary, "free")[0], *by_context]
    figure = Figure(
        figsize=(6 * len(panels), 4.2 + 0.2 * max(map(len, panels.values()))), layout="constrained"
    )
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, curves) in zip(row, panels.items(), strict=True):
        lines, labels = [], []
        for number, (name, scores) in enumerate(curves):
            points = [at for at in scores["by_length"] if at["redundant_rate"]["count"]]
            turns, rates = [at["turns"] for at in points], [at["redundant_rate"] for at in points]
            marker = _MARKERS[number // _COLOURS % len(_MARKERS)]
            lines += axes.plot(turns, [rate["value"] for rate in rates], marker=marker, markersize=4)
            low, high = ([rate["interval"][end] for rate in rates] for end in (0, 1))
            axes.fill_between(turns, low, high, color=lines[-1].get_color(), alpha=0.1, linewidth=0)
            asking = scores["question_rate"]["value"]
            labels.append(f"{name} (asks in {math.nan if asking is None else asking:.0%})")
        axes.set(title=title, xlabel="Conversation length (turns)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        legend = axes.legend(lines, labels, loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    row[0].set(ylabel="Redundant rate so far", ylim=(0, None))
    row[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.savefig(file, format="png", dpi=130)
