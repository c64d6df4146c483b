"""The one chat reader. It tells a file's format from its first lines."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from parlai_nrq.chats.chat import Chat
from parlai_nrq.chats.json_log import read_json_log
from parlai_nrq.chats.parlai_log import TEXT_FORMAT, read_text_format
from parlai_nrq.chats.table import find_header, read_table
from parlai_nrq.chats.text import open_text
from parlai_nrq.chats.transcript import read_transcript
from parlai_nrq.errors import InputError
from parlai_nrq.files import StrPath

_JSON, _TABLES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
_SUFFIXES = (*_JSON, *_TABLES, ".txt", ".log")
_DOCUMENTS = (
    ".xlsx",
    ".xls",
    ".ods",
    ".docx",
    ".pdf",
    ".rtf",
    ".html",
    ".xml",
    ".yaml",
    ".yml",
    ".parquet",
    ".zip",
)
_JSON_START = re.compile(r"""\{\s*["'}]|\[\s*[\[{\]"]""")
_HEAD_CHARS, _HEAD_LINES = 1 << 16, 30


def read_chats(paths: StrPath | Iterable[StrPath]) -> Iterator[Chat]:
    """Every chat of the given files and folders. docs/chat-formats.md describes the formats."""
    for path in chat_files(paths):
        empty = True
        for chat in _read_file(path):
            empty = False
            yield chat
        if empty:
            raise InputError(path, None, "holds no chats")


def chat_files(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """The files that `paths` name. A folder stands for the logs under it, with 2.txt before 10.txt."""
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if path.is_dir():
            files += _logs_under(path)
        elif path.is_file():
            files.append(path)
        else:
            raise InputError(
                path, None, "is a pipe or a device; save it as a file" if path.exists() else "no such file"
            )
    return files


def _logs_under(folder: Path) -> list[Path]:
    logs = [
        path
        for path in folder.rglob("*")
        if _suffix(path) in _SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not logs:
        raise InputError(folder, None, f"holds no chat logs ({', '.join(_SUFFIXES)})")
    return sorted(logs, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_file(path: Path) -> Iterator[Chat]:
    suffix = _suffix(path)
    if suffix in _DOCUMENTS:
        raise InputError(path, None, f"{suffix} files are not read; save it as CSV, JSON or plain text")
    with open_text(path) as file:
        head = file.read(_HEAD_CHARS)
    if "\0" in head:
        raise InputError(path, None, "is not UTF-8 text; save it as UTF-8")
    if TEXT_FORMAT.match(head.lstrip()):  # ParlAI may give this format a .jsonl name
        return read_text_format(path)
    if suffix in _JSON or _JSON_START.match(head.lstrip()):
        return read_json_log(path)
    lines = head.split("\n")[:_HEAD_LINES]
    header = find_header(lines)
    # In a transcript, a later line such as "Question, answer" is talk, not a header.
    if header and (suffix in _TABLES or header.delimiter == "\t" or not "".join(lines[: header.line - 1])):
        return read_table(path, header)
    if suffix in _TABLES and head.strip():
        raise InputError(
            path, None, "no header row names a speaker column and a text column, such as role,content"
        )
    return read_transcript(path)
