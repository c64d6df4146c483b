"""`-t nrq` and `-t nrq:paper`: rows in the authors' release format."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from parlai_nrq.errors import InputError
from parlai_nrq.redundancy.memory import gist
from parlai_nrq.redundancy.rows import Row, read_rows, split_file
from parlai_nrq.tasks.nrq.base import ListTeacher
from parlai_nrq.tasks.nrq.release import download_release

STARTER = Path(__file__).parent / "starter"
_NEUTRAL_TRIES = 8
_CONTENT_LETTERS = 4
_NEUTRAL = "I am happy to chat."


def row_message(row: Row) -> dict[str, Any]:
    return {
        "text": row.text,
        "labels": [row.reply],
        "initial_data_id": row.dialogue,
        "part_persona": row.partner_facts,
        "self_persona": row.own_facts,
    }


class DefaultTeacher(ListTeacher[Row]):
    name = "nrq"

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        parser.add_argument_group("NRQ data").add_argument(
            "--nrq-data",
            metavar="DIR",
            help="A folder with train.txt, valid.txt and test.txt, or one file. Default: the starter set.",
        )
        return parser

    def load(self) -> tuple[Sequence[Row], str]:
        data = self.opt.get("nrq_data")
        if not data:
            return self.read(STARTER), "the bundled, model-written starter set (use --nrq-data for your own)"
        if Path(data).is_file():
            return self.in_split(list(read_rows(data)), lambda row: row.dialogue), data
        return self.read(Path(data)), data

    def read(self, folder: Path) -> list[Row]:
        if self.in_training_run and self.split == "train":
            # A fault in these would otherwise show only after the training.
            for split in ("valid", "test"):
                if path := split_file(folder, split):
                    sum(1 for _ in read_rows(path))
        path = split_file(folder, self.split)
        if path is None and (self.split == "train" or not self.in_training_run):
            raise InputError(folder, None, f"holds no {self.split}.txt")
        return list(read_rows(path)) if path else []

    def message(self, index: int) -> dict[str, Any]:
        row = self.items[index]
        message = row_message(row)
        if row.span is not None:
            message |= {
                "question_span": row.span,
                "redundant": row.redundant,
                "hard_positives": row.hard_positives,
            }
        if row.negatives:
            message |= {
                "part_persona_negative": row.negatives,
                "part_persona_neutral": row.neutral or self._neutral_for(row),
                "hard_negatives": row.hard_negatives,
            }
        return message

    def _neutral_for(self, row: Row) -> str:
        """The answer to another row's question, on another topic: it reads like a negative, but is none."""
        rng = random if self.training else random.Random(row.reply)
        topic = _content_words(" ".join([row.reply, *row.negatives]))
        for other in rng.choices(self.items, k=_NEUTRAL_TRIES):
            if other.negatives and topic.isdisjoint(
                _content_words(f"{other.negatives[0]} {_question(other)}")
            ):
                return other.negatives[0]
        return _NEUTRAL


def _question(row: Row) -> str:
    return row.reply[slice(*row.span)] if row.span else ""


def _content_words(text: str) -> set[str]:
    common = {"what", "your", "have", "like", "that", "with", "kind", "ever", "been", "favorite"}
    return {word for word in gist(text) if len(word) >= _CONTENT_LETTERS} - common


class PaperTeacher(DefaultTeacher):
    name = "nrq:paper"

    def load(self) -> tuple[Sequence[Row], str]:
        return self.read(
            download_release(self.opt["datapath"], "nrq.zip", "train.txt")
        ), "the authors' release"
