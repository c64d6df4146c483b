"""Compare ways of avoiding redundant questions, on the baseline's own chats."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.script import ParlaiScript, register_script

from parlai_nrq.chats import Chat, read_chats
from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import check_writable
from parlai_nrq.host.patches.locations import default_datapath
from parlai_nrq.redundancy.rows import SPLITS, read_rows, split_file
from parlai_nrq.scripts.base import command_parser

NONE = "none"
DEFAULT_TURNS = 40
DEFAULT_METHODS = {
    "Contrastive decoding": "{baseline} --inference contrastive",
    "Tuned": "zoo:nrq/chat/model",
    "Tuned + guard": "zoo:nrq/chat/model --guard true",
}
COHERENCE_MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "simcse": "princeton-nlp/sup-simcse-bert-base-uncased",
}
EXAMPLE = """
parlai nrq_compare --out runs/compare --nrq-seeds seeds/ --method "Guard=-mf zoo:nrq/chat/model --guard true"
"""


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number of at least 1, not {text!r}")
    return int(text)


@register_script("nrq_compare")
class NrqCompare(ParlaiScript):
    @classmethod
    def setup_args(cls) -> ParlaiParser:
        parser = command_parser(__doc__, EXAMPLE)
        add = parser.add_argument
        add("--out", required=True, metavar="DIR", help="for the report, the logs and the stored results")
        add(
            "--baseline",
            default="zoo:nrq/chat_base/model",
            metavar="FLAGS",
            help="a model file and any ParlAI flags; none if --baseline-chats is all there is",
        )
        add(
            "--method",
            action="append",
            metavar="NAME=FLAGS",
            help="repeat for each. Without it: contrastive decoding, and the shipped model with and "
            "without its guard. none runs the baseline alone",
        )
        add("--baseline-chats", nargs="+", metavar="PATH", help="the baseline's chats, if they exist already")
        add("--skip-turns", type=positive, metavar="N", help="the seed's length, where that log gives none")
        add("--nrq-seeds", nargs="+", metavar="PATH", help="chats to continue. Without it, four bundled ones")
        add("--nrq-turns", type=positive, metavar="N", help=f"turns to add. Without it, {DEFAULT_TURNS}")
        add("--nrq-data", metavar="DIR", help="NRQ rows for the perplexities. Without it, the starter set")
        add("--split", choices=SPLITS, default="test", help="of --nrq-data")
        add("--self-chat", type="bool", default=True, help="also let each method talk to itself")
        add(
            "--context-lengths",
            nargs="*",
            type=positive,
            default=[64, 256, 512],
            metavar="TOKENS",
            help="run the baseline again with each --text-truncate; give no number to skip that",
        )
        add("--judge", default="judge", metavar="MODEL", help="the classifier behind the redundant rate")
        add(
            "--coherence-model",
            default="minilm",
            metavar="MODEL",
            help="minilm, simcse, or an encoder's name",
        )
        add("-bs", "--batchsize", type=positive, metavar="N", help="replies at once: 256 on a GPU, else 16")
        add("--seed", type=int, default=42, help="for sampling")
        return parser

    def run(self) -> dict[str, Any]:
        from parlai_nrq.agents.base.helpers import resolve
        from parlai_nrq.comparison import report, tables
        from parlai_nrq.comparison.grading import Grader
        from parlai_nrq.comparison.study import Study, System
        from parlai_nrq.comparison.summary import summarise
        from parlai_nrq.redundancy.encoder import best_device
        from parlai_nrq.scripts.compared import BATCH_SIZES, ComparedAgent
        from parlai_nrq.store import Store

        def system(name: str, flags: str) -> ComparedAgent:
            made = ComparedAgent(name, flags, opt["batchsize"], opt["seed"])
            if made.is_guarded_by(judge):
                raise NrqError(
                    f"{name} is guarded by the judge itself; give another --judge or --guard-model"
                )
            return made

        opt, out = self.opt, Path(self.opt["out"])
        for name in (report.MARKDOWN, report.JSON, tables.FIGURE):
            check_writable(out / name)
        seeds, turns, log = _ground(opt)
        rows, training_rows = _rows(opt)
        judge = resolve(opt["judge"], default_datapath())
        baseline = None if opt["baseline"] == NONE else system("Baseline", opt["baseline"])
        methods = [system(name, flags) for name, flags in _methods(opt).items()]
        by_context: dict[int, System] = {
            tokens: system(f"Baseline at {tokens} tokens", f"{opt['baseline']} --text-truncate {tokens}")
            for tokens in sorted(opt["context_lengths"] if baseline else ())
        }
        if (by_context or (methods and opt["self_chat"])) and not all(seed.turns for seed in seeds):
            raise NrqError(
                "--baseline-chats marks no seeds for other systems to continue; give --skip-turns, "
                "or --self-chat false and an empty --context-lengths"
            )
        store = Store(out / "cache", opt["batchsize"] or BATCH_SIZES[best_device().type])
        extractor = baseline.fact_extractor if baseline else "facts"
        encoder = COHERENCE_MODELS.get(opt["coherence_model"].lower(), opt["coherence_model"])
        study = Study(
            *(store, Grader(store, judge, encoder), seeds, turns, baseline, log, rows, training_rows),
            fact_extractor=None if extractor == NONE else extractor,
            self_chats=opt["self_chat"],
        )
        findings = study.run(methods, by_context)
        settings = {
            "baseline_chats": " ".join(opt["baseline_chats"] or ()),
            "chats": len(seeds),
            "turns": turns,
            "rows": str(rows) if opt["nrq_data"] else f"the starter set's {rows.name}",
            "coherence_model": encoder,
            "seed": opt["seed"],
        }
        summary = summarise(findings, settings)
        report.write_report(out, findings, summary)
        print(f"At the baseline's questions:\n\n{tables.main_table(summary)}\n")
        print(f"In free self-chat:\n\n{tables.free_table(summary)}\n\nAll tables: {out / report.MARKDOWN}")
        return summary


def _methods(opt: Opt) -> dict[str, str]:
    from parlai_nrq.comparison.report import file_stem

    if opt["method"] is None:
        return {
            name: flags.format(baseline=opt["baseline"])
            for name, flags in DEFAULT_METHODS.items()
            if opt["baseline"] != NONE or "{baseline}" not in flags
        }
    methods, taken = {}, {"baseline"}
    for method in (method for method in opt["method"] if method != NONE):
        name, _, flags = (part.strip() for part in method.partition("="))
        if not file_stem(name) or not flags:
            raise NrqError(f'--method needs a name and flags, as in "Mine=-mf runs/model", not {method!r}')
        if file_stem(name) in taken:
            raise NrqError(f"two systems would share the name {file_stem(name)!r}; rename {name!r}")
        taken.add(file_stem(name))
        methods[name] = flags
    return methods


def _ground(opt: Opt) -> tuple[Sequence[Chat], int, list[Chat] | None]:
    """The seeds, the turns added to each, and the baseline's chats if they are given."""
    from parlai_nrq.worlds.nrq import read_seeds

    if not opt["baseline_chats"]:
        if opt["baseline"] == NONE or opt["skip_turns"]:
            raise NrqError("--baseline none and --skip-turns need --baseline-chats")
        return read_seeds(opt["nrq_seeds"]), opt["nrq_turns"] or DEFAULT_TURNS, None
    log = [
        replace(chat, seed_turns=max(chat.seed_turns, opt["skip_turns"] or 0))
        for chat in read_chats(opt["baseline_chats"])
    ]
    seeds = [replace(chat, turns=chat.turns[: chat.seed_turns]) for chat in log]
    if opt["nrq_seeds"]:
        named = [[turn.text for turn in seed.turns] for seed in read_seeds(opt["nrq_seeds"])]
        for seed in seeds:
            if [turn.text for turn in seed.turns] not in named:
                raise InputError(seed.source, None, f"chat {seed.id} starts from none of --nrq-seeds")
    turns = max(len(chat.turns) - chat.seed_turns for chat in log)
    if turns < 1:
        raise NrqError("nothing to compare: --baseline-chats has no turn after its seeds")
    if opt["nrq_turns"] not in (None, turns):
        raise NrqError(f"--baseline-chats adds {turns} turns to its seeds, not {opt['nrq_turns']}")
    return seeds, turns, log


def _rows(opt: Opt) -> tuple[Path, Path | None]:
    """The files of the rows to score, and of the training rows."""
    from parlai_nrq.tasks.nrq.rows import STARTER

    data = Path(opt["nrq_data"] or STARTER)
    rows = data if data.is_file() else split_file(data, opt["split"])
    if rows is None:
        raise InputError(data, None, f"holds no {opt['split']}.txt")
    if not sum(row.span is not None for row in read_rows(rows)):
        raise InputError(rows, None, "holds no question to score")
    return rows, None if data.is_file() else split_file(data, "train")
