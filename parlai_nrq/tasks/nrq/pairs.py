"""`-t nrq:pairs`: question and persona pairs, for the classifier."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from parlai_nrq.redundancy.pairs import LabelledPair, marked, read_pairs
from parlai_nrq.redundancy.rows import split_file
from parlai_nrq.redundancy.splits import assign_splits
from parlai_nrq.tasks.nrq.base import ListTeacher
from parlai_nrq.tasks.nrq.release import download_release

_VALID_SHARE = 0.02


class PairsTeacher(ListTeacher[LabelledPair]):
    name = "nrq:pairs"

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        parser.add_argument_group("NRQ data").add_argument(
            "--nrq-pairs",
            metavar="FILE",
            help="A file of pairs, or a folder with train.json and test.json. Default: the authors' release.",
        )
        return parser

    def load(self) -> tuple[Sequence[LabelledPair], str]:
        named = self.opt.get("nrq_pairs")
        path = Path(named) if named else download_release(self.opt["datapath"], "RC_data.zip", "train.json")
        if not path.is_dir():
            return self.in_split(list(read_pairs(path)), lambda pair: pair.id), str(path)
        if self.split == "test" or split_file(path, "valid"):
            return _read(path, self.split), str(path)
        # The authors released no valid split, so one is cut from their train split.
        pairs = _read(path, "train")
        splits = assign_splits((pair.id for pair in pairs), _VALID_SHARE)
        return [pair for pair in pairs if (splits[pair.id] == "valid") == (self.split == "valid")], str(path)

    def message(self, index: int) -> dict[str, Any]:
        pair = self.items[index]
        message = {
            "text": f"{marked(pair.ask)}\n{' '.join(pair.persona.split())}",
            "labels": ["yes" if pair.redundant else "no"],
            "label_candidates": ["yes", "no"],
        }
        return message if pair.score is None else message | {"score": pair.score}


def _read(folder: Path, split: str) -> list[LabelledPair]:
    path = split_file(folder, split)
    return list(read_pairs(path)) if path else []
