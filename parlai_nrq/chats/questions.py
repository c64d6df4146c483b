"""The one question finder."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Question:
    start: int
    end: int
    text: str


def find_questions(text: str) -> list[Question]:
    found = re.finditer(r"[^\s.!?][^.!?\n]*([.!?]*)", text)
    return [Question(m.start(), m.end(), m[0]) for m in found if "?" in m[1]]
