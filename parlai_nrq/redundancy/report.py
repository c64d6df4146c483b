"""An audit for people to read: a few lines of text, or one HTML page."""

import math
from typing import Any

from parlai_nrq.chats import ASSISTANT
from parlai_nrq.chats.text import one_line
from parlai_nrq.pages import render_page
from parlai_nrq.redundancy.audit import Audit, ChatAudit, describe_foreign

_ONE_CHAT = "With one chat, the interval speaks for that chat alone."
_PLOT_LEFT, _PLOT_RIGHT, _PLOT_TOP, _PLOT_BOTTOM = 44, 548, 12, 196


def report_text(audit: Audit) -> str:
    redundancy, asking = audit.redundancy, audit.asking
    lines = [
        f"Redundant rate  {redundancy}: {redundancy.hits:,} of {redundancy.count:,} turns that ask something",
        f"Question rate   {asking.value:.1%}: {asking.hits:,} of {asking.count:,} judged turns",
        f"Signature       {audit.signature}",
    ]
    if redundancy.chats == 1:
        lines.append(_ONE_CHAT)
    if offenders := audit.offenders():
        lines += ["", "Commonest redundant questions"]
        lines += [f"{count:6,}  {one_line(question)}" for question, count in offenders]
    return "\n".join(lines)


def report_html(audit: Audit) -> str:
    """Every chat, the worst first, with each redundant question linked to the turns that answered it."""
    chats = sorted(enumerate(audit.chats), key=lambda numbered: -len(numbered[1].redundant))
    return render_page(
        "redundancy/report",
        audit=audit,
        chats=[(number, chat, _turns(chat)) for number, chat in chats],
        files=list(dict.fromkeys(chat.chat.source for chat in audit.chats if chat.chat.source)),
        plot=_plot(audit),
        caveat=_ONE_CHAT if audit.redundancy.chats == 1 else "",
        foreign=describe_foreign(audit.foreign) if audit.foreign else "",
    )


def _turns(audit: ChatAudit) -> list[tuple[Any, ...]]:
    """For each turn: itself, its CSS classes, its verdict if redundant, and its text in three."""
    turns = audit.chat.turns
    has_assistant = any(turn.speaker == ASSISTANT for turn in turns)
    answers = {said.turn for verdict in audit.redundant for said in verdict.evidence}
    rows = []
    for position, turn in enumerate(turns):
        verdict = audit.questions.get(position)
        verdict = verdict if verdict and verdict.redundant else None
        pieces = (
            turn.text.rpartition(verdict.question) if verdict and verdict.question else (turn.text, "", "")
        )
        right = turn.speaker == ASSISTANT if has_assistant else turn.speaker != turns[0].speaker
        classes = {"turn": True, "right": right, "redundant": verdict, "answer": turn.index in answers}
        rows.append((turn, " ".join(filter(classes.get, classes)), verdict, pieces))
    return rows


def _plot(audit: Audit) -> dict[str, Any] | None:
    """The rate against conversation length, in the SVG's coordinates."""
    curve = [(length, rate, rate.interval) for length, rate in audit.rate_by_length()]
    if len(curve) < 2:
        return None
    first, last = curve[0][0], curve[-1][0]
    # The first points rest on few questions; their wide intervals are cut off rather than flatten the line.
    highest = max(curve[-1][2][1], *(rate.value for _, rate, _ in curve))
    step = next(step for step in (0.01, 0.02, 0.05, 0.1, 0.25) if highest <= 4 * step)
    steps = max(1, math.ceil(highest / step))

    def x(length: int) -> float:
        return round(_PLOT_LEFT + (_PLOT_RIGHT - _PLOT_LEFT) * (length - first) / (last - first), 1)

    def y(rate: float) -> float:
        return round(_PLOT_BOTTOM - (_PLOT_BOTTOM - _PLOT_TOP) * min(1, rate / (steps * step)), 1)

    band = [(length, low) for length, _, (low, _) in curve] + [
        (length, high) for length, _, (_, high) in curve[::-1]
    ]
    return {
        "left": _PLOT_LEFT,
        "right": _PLOT_RIGHT,
        "bottom": _PLOT_BOTTOM,
        "band": " ".join(f"{x(length)},{y(rate)}" for length, rate in band),
        "points": [(x(length), y(rate.value), length, rate) for length, rate, _ in curve],
        "rates": [(y(tick * step), f"{tick * step:.0%}") for tick in range(steps + 1)],
        "lengths": [(x(length), length) for length, _, _ in curve[:: -math.ceil(len(curve) / 7)]],
    }
