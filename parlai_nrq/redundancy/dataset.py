"""Building an NRQ dataset on disk, in pieces that survive an interruption."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from parlai_nrq.chats import Chat
from parlai_nrq.files import write_records
from parlai_nrq.redundancy.facts import FactExtractor
from parlai_nrq.redundancy.mining import Miner, SiblingFinder, dialogue_of
from parlai_nrq.redundancy.rows import Row, parse_row
from parlai_nrq.store import Store

Item = TypeVar("Item")


def chat_record(chat: Chat) -> dict[str, Any]:
    messages = [{"role": turn.speaker, "content": turn.text, "facts": turn.facts} for turn in chat.turns]
    return {"id": dialogue_of(chat), "messages": messages, "personas": dict(chat.personas)}


@dataclass
class Builder:
    folder: Path
    settings: str
    """All that the result depends on, beside the chats. Work saved under other settings is not reused."""
    turns_per_piece: int

    def add_facts(self, chats: Sequence[Chat], extractor: Callable[[], FactExtractor]) -> list[Chat]:
        def extract(piece: Sequence[Chat]) -> list[list[Any]]:
            return [[turn.facts for turn in chat.turns] for chat in extractor().annotate(piece)]

        bare = [chat for chat in chats if any(turn.facts is None for turn in chat.turns)]
        found = (facts for part in self._in_pieces("Reading facts", bare, extract) for facts in part)
        done = {
            id(chat): tuple(replace(turn, facts=tuple(f)) for turn, f in zip(chat.turns, facts, strict=True))
            for chat, facts in zip(bare, found, strict=True)
        }
        return [replace(chat, turns=done.get(id(chat), chat.turns)) for chat in chats]

    def mine(self, chats: Sequence[Chat], miner: Miner) -> tuple[list[Row], Counter[str]]:
        """The rows, and why other replies that ask something gave none."""

        def judge(piece: Sequence[Chat]) -> tuple[list[dict[str, Any]], Counter[str]]:
            rows, dropped = miner.mine(piece)
            return [row.to_record() for row in rows], dropped

        rows, dropped = [], Counter[str]()
        for records, reasons in self._in_pieces("Judging answers", chats, judge):
            rows += [parse_row(record, "") for record in records]
            dropped.update(reasons)
        return rows, dropped

    def add_siblings(self, rows: Sequence[Row], finder: SiblingFinder) -> list[Row]:
        def find(piece: Sequence[Row]) -> list[dict[str, Any]]:
            return [row.to_record() for row in finder.add_to(piece)]

        contrasted = [row for row in rows if row.negatives]
        parts = self._in_pieces("Finding siblings", contrasted, find, size=lambda row: 8, salt=finder.digest)
        found = (parse_row(record, "") for part in parts for record in part)
        return [next(found) if row.negatives else row for row in rows]

    def write(
        self, chats: Sequence[Chat], rows: Sequence[Row], splits: dict[str, str], names: Sequence[str]
    ) -> Counter[str]:
        """Write each split's rows, and beside them its chats with their facts. Returns the rows in each."""
        for split in names:
            write_records(
                self.folder / f"{split}.txt", (r.to_record() for r in rows if splits[r.dialogue] == split)
            )
            own = (chat for chat in chats if splits[dialogue_of(chat)] == split)
            write_records(self.folder / f"chats.{split}.jsonl", map(chat_record, own))
        shutil.rmtree(self.folder / ".unfinished", ignore_errors=True)
        return Counter(splits[row.dialogue] for row in rows)

    def _in_pieces(
        self,
        name: str,
        items: Sequence[Item],
        work: Callable[[Sequence[Item]], Any],
        size: Callable[[Any], int] = lambda chat: len(chat.turns),
        salt: str = "",
    ) -> Iterator[Any]:
        """`work` on each piece of `items`, or its saved result from an interrupted run."""
        with tqdm(total=len(items), desc=name, delay=1, leave=False) as bar:
            start = turns = 0
            for end, item in enumerate(items, 1):
                turns += size(item)
                if turns < self.turns_per_piece and end < len(items):
                    continue
                piece = items[start:end]
                key = repr((self.settings, name, salt, piece))
                yield Store(self.folder / ".unfinished").get("piece", key, partial(work, piece))
                bar.update(len(piece))
                start, turns = end, 0
