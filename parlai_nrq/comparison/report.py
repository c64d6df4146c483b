"""The files that a comparison leaves."""

import json
import re
from pathlib import Path
from typing import Any

from parlai_nrq.comparison.figure import draw_figure
from parlai_nrq.comparison.study import Findings
from parlai_nrq.comparison.tables import FIGURE, markdown
from parlai_nrq.files import atomic_write, write_records

MARKDOWN, JSON = "comparison.md", "comparison.json"


def file_stem(name: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", name.casefold().replace("+", " plus ")))


def write_report(folder: Path, findings: Findings, summary: dict[str, Any]) -> None:
    for outcome in findings.outcomes:
        stem = file_stem(outcome.name)
        write_records(folder / "logs" / f"{stem}.replies.jsonl", outcome.asked.reply_records())
        if outcome.free:
            write_records(folder / "logs" / f"{stem}.chats.jsonl", outcome.free.chat_records())
    for tokens, graded in findings.by_context.items():
        write_records(folder / "logs" / f"baseline.{tokens}.chats.jsonl", graded.chat_records())
    with atomic_write(folder / JSON) as file:
        json.dump(summary, file, indent=1, allow_nan=False)
    with atomic_write(folder / MARKDOWN) as file:
        file.write(markdown(summary))
    with atomic_write(folder / FIGURE, "wb") as file:
        draw_figure(summary, file)
