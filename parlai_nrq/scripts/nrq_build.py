"""Mine a dataset of redundant and non-redundant questions from chats."""

from functools import cache
from pathlib import Path
from typing import Any

from parlai.core.params import ParlaiParser
from parlai.core.script import ParlaiScript, register_script

from parlai_nrq.chats import Chat, read_chats
from parlai_nrq.chats.language import foreign_language
from parlai_nrq.chats.reader import chat_files
from parlai_nrq.chats.text import read_lines
from parlai_nrq.errors import NrqError
from parlai_nrq.files import remove_drafts
from parlai_nrq.redundancy.rows import SPLITS
from parlai_nrq.scripts.base import command_parser
from parlai_nrq.scripts.outputs import check_outputs
from parlai_nrq.store import fingerprint

_TURNS_PER_PIECE = {"cpu": 256, "cuda": 16384}


@register_script("nrq_build")
class NrqBuild(ParlaiScript):
    @classmethod
    def setup_args(cls) -> ParlaiParser:
        parser = command_parser(
            "Mine NRQ rows: each reply that asks something, the facts known by then, and the fact that "
            "answers it. An interrupted run resumes.",
            "parlai nrq_build --nrq-chats chats.jsonl --out data\n"
            "parlai train_model -t nrq -m nrq_bb2 --nrq-data data",
        )
        add = parser.add_argument
        add("--nrq-chats", nargs="+", metavar="FILE", help="Chat logs, or folders of them.")
        add("-t", "--task", help="ParlAI tasks to mine instead, such as msc,blended_skill_talk.")
        add("-dt", "--datatype", choices=SPLITS, default="train", help="The part of --task to read.")
        add("--datapath", metavar="DIR", help="Where ParlAI keeps its tasks and models.")
        add("--out", required=True, metavar="DIR", help="Gets train.txt, valid.txt and test.txt.")
        add("--held-out", type=float, default=0.05, help="Share of the dialogues in valid, and in test.")
        add("--split", choices=SPLITS, help="Put every row in this split, and leave the others' files alone.")
        add(
            "--self-play",
            type="bool",
            default=False,
            help="The chats are a model's: keep its redundant questions too.",
        )
        add("--siblings", type=int, default=4, help="Hard negatives and positives a row; 0 is faster.")
        add("--fact-pool", metavar="FILE", help="More facts to draw siblings from, one a line.")
        add("--judge", default="judge", metavar="MODEL", help="Decides which facts answer a question.")
        add("--screen", default="detector", metavar="MODEL", help="Settles the clear cases first; or none.")
        add("--fact-extractor", default="facts", metavar="MODEL", help="For turns that carry no facts.")
        return parser

    def run(self) -> dict[str, Any]:
        from parlai_nrq.agents.base.helpers import NONE, resolve
        from parlai_nrq.redundancy.dataset import Builder
        from parlai_nrq.redundancy.facts import FactExtractor
        from parlai_nrq.redundancy.guard import Guard
        from parlai_nrq.redundancy.mining import Miner, SiblingFinder, dialogue_of
        from parlai_nrq.redundancy.splits import assign_splits

        opt, out = self.opt, Path(self.opt["out"])
        models = {
            name: resolve(opt[name], opt.get("datapath")) for name in ("judge", "screen", "fact_extractor")
        }
        for name in ("judge", "fact_extractor"):
            if models[name] == NONE:
                raise NrqError(f"nrq_build cannot do without a --{name.replace('_', '-')}")
        if bool(opt["nrq_chats"]) == bool(opt["task"]):
            raise NrqError("name the chats with either --nrq-chats FILE or --task TASK")
        names = [opt["split"]] if opt["split"] else SPLITS
        outputs = [out / name for split in names for name in (f"{split}.txt", f"chats.{split}.jsonl")]
        check_outputs(outputs, [*chat_files(opt["nrq_chats"] or ()), *filter(None, [opt["fact_pool"]])])
        for output in outputs:
            remove_drafts(output)
        chats = self._read_chats()
        extra = (
            [line.strip() for line in read_lines(opt["fact_pool"]) if line.strip()]
            if opt["fact_pool"]
            else []
        )
        splits = assign_splits(map(dialogue_of, chats), opt["held_out"])
        if opt["split"]:
            splits = dict.fromkeys(splits, opt["split"])

        judge = Guard(models["judge"])
        screen = None if models["screen"] == NONE else Guard(models["screen"], search=judge.embed)
        # A model may have been trained again under the same name since the interrupted run.
        contents = [fingerprint(model) for model in models.values()]
        builder = Builder(
            out,
            repr((contents, opt["siblings"], opt["self_play"])),
            _TURNS_PER_PIECE[judge.classifier.device.type],
        )
        chats = builder.add_facts(chats, cache(lambda: FactExtractor(models["fact_extractor"])))
        rows, dropped = builder.mine(chats, Miner(judge, screen, opt["self_play"]))
        reasons = "".join(f"\n  {count:>7,}  {reason}" for reason, count in (+dropped).most_common())
        if not rows:
            why = "; ".join(f"{count:,}: {reason}" for reason, count in (+dropped).most_common())
            raise NrqError(f"the {len(chats):,} chats gave no row ({why or 'no reply asks anything'})")
        if opt["siblings"] > 0:
            # Facts of the held-out dialogues stay out of the training rows.
            sources = (chat for chat in chats if splits[dialogue_of(chat)] == (opt["split"] or "train"))
            pool = [fact for chat in sources for turn in chat.turns for fact in turn.facts or ()]
            rows = builder.add_siblings(rows, SiblingFinder(screen or judge, pool + extra, opt["siblings"]))
        sizes = builder.write(chats, rows, splits, names)

        print(f"Read {len(chats):,} chats, in which {len(rows) + dropped.total():,} replies ask something.")
        print(
            f"Kept {len(rows):,} rows in {out}: " + ", ".join(f"{sizes[split]:,} {split}" for split in SPLITS)
        )
        print(f"Dropped {dropped.total():,}{':' if reasons else '.'}{reasons}")
        return {"kept": dict(sizes), "dropped": dict(+dropped)}

    def _read_chats(self) -> list[Chat]:
        opt = self.opt
        if opt["task"]:
            from parlai_nrq.tasks.nrq.episodes import read_task

            datatype = "train:ordered" if opt["datatype"] == "train" else opt["datatype"]
            chats = read_task(opt["task"], datatype, opt.get("datapath"))
        else:
            chats = list(read_chats(opt["nrq_chats"]))
        english = [chat for chat in chats if not foreign_language(chat)]
        if len(english) < len(chats):
            print(f"Left out {len(chats) - len(english):,} chats that are not in English.")
        return english
