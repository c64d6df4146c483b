"""Score GuessWhat?! dialogues: accuracy, repeats, overlap and novelty."""

import json
from typing import Any

from parlai.core.params import ParlaiParser
from parlai.core.script import ParlaiScript, register_script

from parlai_nrq.errors import NrqError
from parlai_nrq.files import atomic_write
from parlai_nrq.guesswhat.display import format_score, markdown_table
from parlai_nrq.guesswhat.games import read_dialogues
from parlai_nrq.guesswhat.metrics import TrainingText, accuracy_p_value, harmonic_summaries, score
from parlai_nrq.guesswhat.vocabulary import Vocabulary
from parlai_nrq.scripts.base import command_parser
from parlai_nrq.scripts.outputs import check_outputs

VERSION = 1


@register_script("guesswhat_score")
class Score(ParlaiScript):
    @classmethod
    def setup_args(cls) -> ParlaiParser:
        example = """parlai guesswhat_score played.jsonl --json scores.json
        parlai guesswhat_score baseline.jsonl mixed.jsonl --train games/guesswhat.train.jsonl.gz"""
        parser = command_parser(__doc__, example)
        add = parser.add_argument
        add("files", nargs="+", metavar="FILE", help="games; any further files are compared with the first")
        add("--train", metavar="FILE", help="the training games, which NQ and GR need")
        add("--json", metavar="FILE", help="write the scores here too")
        return parser

    def run(self) -> dict[str, Any]:
        opt = self.opt
        check_outputs([opt["json"]], filter(None, [*opt["files"], opt["train"]]))
        runs = [read_dialogues(path) for path in opt["files"]]
        training = None
        if opt["train"]:
            games = read_dialogues(opt["train"])
            training = TrainingText(Vocabulary.from_games(games), games)
        rows = [score(run, training) for run in runs]
        notes = [] if training else ["NQ and GR need --train."]
        if len(runs) > 1:
            for index, summary in enumerate(harmonic_summaries(rows)):
                rows[index] |= {"summary": summary, "p": None}
                try:
                    rows[index]["p"] = accuracy_p_value(runs[0], runs[index]) if index else None
                except NrqError as error:
                    notes.append(f"{opt['files'][index]}: {error}.")

        results: list[dict[str, Any]] = [
            {"file": path, "simulated": any(game.simulated for game in run), **row}
            for path, run, row in zip(opt["files"], runs, rows, strict=True)
        ]
        names = [result["file"] + " (simulated games)" * result["simulated"] for result in results]
        cells = [[name, *(format_score(name, row[name]) for row in rows)] for name in rows[0]]
        print(markdown_table(["", *names], cells), *notes, sep="\n")
        report = {"version": VERSION, **results[0], "others": results[1:]}
        if opt["json"]:
            with atomic_write(opt["json"]) as file:
                json.dump(report, file, indent=1)
        return report
