"""The one chat reader."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from parlai_nrq.chats.chat import Chat
from parlai_nrq.chats.json_log import read_json_log
from parlai_nrq.chats.messages import ChatBuilder
from parlai_nrq.chats.text import read_lines
from parlai_nrq.files import StrPath


def read_chats(paths: StrPath | Iterable[StrPath]) -> Iterator[Chat]:
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        for file in sorted(path.iterdir(), key=lambda p: (len(p.name), p.name)) if path.is_dir() else [path]:
            if ".json" in file.name:
                yield from read_json_log(file)
                continue
            builder = ChatBuilder()
            for line in filter(str.strip, read_lines(file)):
                builder.add_message(line)
            yield builder.build("0", str(file))
