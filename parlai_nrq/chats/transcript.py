"""Plain transcripts: `Name: text`, or one turn a line with two speakers taking turns."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from parlai_nrq.chats.chat import ASSISTANT, USER, Chat
from parlai_nrq.chats.messages import ChatBuilder
from parlai_nrq.chats.speakers import FIRST, SECOND, SYSTEM, role_of
from parlai_nrq.chats.text import clean, located, read_lines
from parlai_nrq.errors import InputError
from parlai_nrq.files import StrPath

_CLOCK = r"(?:[\d./-]{6,10}[,T ]{1,2})?\d{1,2}:\d\d(?::\d\d)?(?:\s?[ap]m|Z)?"
_NAME = r"[^\W\d_][\w.'’@-]{0,29}(?:[ ][\w.'’#-]{1,20}){0,2}"
_LABEL = re.compile(
    rf"""(?:[\[(]?{_CLOCK}[\])]?\s(?:-\s)?|\d{{1,5}}[.)]\s|[-*>]\s|\#{{1,4}}\s)?
    (?: \*{{0,2}}(?P<plain>{_NAME})(?:\s?[\[(][^\])]{{1,30}}[\])])?
        \*{{0,2}}\s?[:：](?:\*\*)?(?![)(/\\]|-\)|[DP]\b|(?<=\d:)\d)
      | [\[<](?P<enclosed>{_NAME})[\]>]:?(?=\s) )""",
    re.I | re.X,
)
_NOT_A_NAME = re.compile(
    r"(?:note|tip|hint|step|option|example|warning|p\.?s\.?|edit|update|fun fact|summary|title|subject"
    r"|topic|date|name|email|address|phone|order|day|also|ok|okay|well|so|yes|no|btw)(?: \d+)?",
    re.I,
)
_DIVIDER = re.compile(
    r"\s*(?:[-=*_]{3,}|[-=*#\s]*(?:chat|conversation|dialog|dialogue) #?\d+[-=*#:\s]*)\s*", re.I
)
_MAX_TITLE_LINES = 10
_FIX = "name every turn's speaker, or none"


class _Line(NamedTuple):
    number: int
    text: str
    label: str
    """What stands before a colon, if that could be a name."""
    said: str


@dataclass
class _Message:
    line: int
    speaker: str
    lines: list[str]


def read_transcript(path: StrPath) -> Iterator[Chat]:
    lines = [_parse(number, text) for number, text in enumerate(map(clean, read_lines(path)), 1) if text]
    speakers = _speakers(path, [line for line in lines if not _is_divider(line)])
    chats = [chat for chat in (_named(path, lines, speakers) if speakers else _nameless(lines)) if chat]
    if all(len(chat) <= 2 for chat in chats):  # dividers after every turn or exchange are decoration
        chats = [[message for chat in chats for message in chat]]
    for number, messages in enumerate(filter(None, chats)):
        builder = ChatBuilder()
        for message in messages:
            with located(path, message.line):
                builder.add(
                    message.speaker or (FIRST, SECOND)[builder.messages % 2], "\n".join(message.lines)
                )
        yield builder.build(str(number), str(path))


def _parse(number: int, text: str) -> _Line:
    found = _LABEL.match(text)
    label = (found["plain"] or found["enclosed"]) if found else ""
    if found is None or _NOT_A_NAME.fullmatch(label):
        return _Line(number, text, "", text)
    return _Line(number, text, label, text[found.end() :])


def _is_divider(line: _Line) -> bool:
    return len(line.text) < 200 and _DIVIDER.fullmatch(line.text) is not None


def _speakers(path: StrPath, lines: list[_Line]) -> set[str]:
    """The labels that are names, in lower case. One colon proves nothing, so the whole file decides."""
    counts = Counter(line.label.casefold() for line in lines if line.label)
    roles = {name for name in counts if role_of(name)}
    if counts.total() == len(lines) and (len(counts) > 1 or roles):
        return set(counts)
    if {USER, ASSISTANT} <= {role_of(name) for name in roles}:
        return roles
    likely = roles | {name for name, count in counts.items() if count > 1}
    if len(likely) == 1 and counts.total() >= len(lines) - 1:
        likely = set(counts)  # a short chat in which someone speaks only once
    people = {name for name in likely if role_of(name) != SYSTEM}
    share = sum(counts[name] for name in people) / max(1, len(lines))
    if len(people) > 1 and (share >= 0.5 or lines[0].label.casefold() in likely):
        return likely
    if share >= 0.3 and sum(counts[name] for name in people) > 1:
        example = next(line for line in lines if line.label.casefold() in people)
        cause = f"only some lines start with a name such as '{example.label}:'; {_FIX}"
        raise InputError(path, example.number, cause)
    return set()


def _named(path: StrPath, lines: list[_Line], speakers: set[str]) -> list[list[_Message]]:
    first = next(at for at, line in enumerate(lines) if line.label.casefold() in speakers)
    if first > _MAX_TITLE_LINES:
        cause = f"the first speaker's name comes after {first} lines without one; {_FIX}"
        raise InputError(path, lines[first].number, cause)
    chats: list[list[_Message]] = [[]]
    dividers: list[str] = []
    for line in lines[first:]:
        if _is_divider(line):
            dividers.append(line.text)
            continue
        if line.label.casefold() not in speakers:
            chats[-1][-1].lines += [*dividers, line.text]  # a turn of several lines, rules included
        else:
            chats += [[]] if dividers else []
            chats[-1].append(_Message(line.number, line.label, [line.said]))
        dividers = []
    return chats


def _nameless(lines: list[_Line]) -> list[list[_Message]]:
    chats: list[list[_Message]] = [[]]
    for at, line in enumerate(lines):
        if _is_divider(line) or (at == 0 and line.text.startswith("# ")):
            chats.append([])
        else:
            chats[-1].append(_Message(line.number, "", [line.text]))
    return chats
