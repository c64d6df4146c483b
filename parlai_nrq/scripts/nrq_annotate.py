"""Write a page for blind rating by people, and score their files."""

import json
from pathlib import Path

from parlai.core.params import ParlaiParser
from parlai.core.script import ParlaiScript, register_script

from parlai_nrq.chats.reader import chat_files, read_chats
from parlai_nrq.errors import NrqError
from parlai_nrq.files import atomic_write
from parlai_nrq.scripts.base import command_parser
from parlai_nrq.scripts.outputs import check_outputs

EXAMPLE = """
parlai nrq_annotate redundant base.jsonl tuned.jsonl --out rate.html
parlai nrq_annotate score ratings-*.json --key rate.key.json
"""


def name_systems(arguments: list[str]) -> dict[str, str]:
    """Each system's path, from `NAME=PATH` or from a path, whose file name then serves."""
    systems: dict[str, str] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not path or Path(argument).exists():
            name, path = Path(Path(argument).resolve().name.removesuffix(".gz")).stem, argument
        if name in systems:
            raise NrqError(f"two systems are named '{name}'; name them as NAME=FILE")
        systems[name] = path
    return systems


@register_script("nrq_annotate")
class NrqAnnotate(ParlaiScript):
    @classmethod
    def setup_args(cls) -> ParlaiParser:
        parser = command_parser(__doc__, EXAMPLE)
        add = parser.add_argument
        add(
            "action",
            choices=["redundant", "compare", "guesswhat", "score"],
            help="ask whether a question is redundant, which of two replies is better, or which object "
            "a game is about; or score the answers",
        )
        add(
            "files",
            nargs="+",
            metavar="FILE",
            help="a log for each system, as FILE or NAME=FILE; or raters' files",
        )
        add = parser.add_argument_group("writing a page").add_argument
        add("--out", default="rate.html", metavar="F", help="the page; its key is written beside it")
        add("--items", type=int, default=200, metavar="N", help="the most items to draw from each system")
        add("--skip-turns", type=int, default=0, metavar="N", help="do not rate each chat's first N turns")
        add("--max-objects", type=int, default=5, metavar="N", help="leave out games with more candidates")
        add("--images", metavar="DIR", help="the games' photos")
        add("--seed", type=int, default=0, metavar="N", help="for drawing and shuffling the items")
        add = parser.add_argument_group("scoring").add_argument
        add("--key", default="rate.key.json", metavar="F", help="the key that was written with the page")
        add("--referee", metavar="F", help="a rater's file that settles disputed items")
        add("--json", metavar="F", help="write the scores here")
        return parser

    def run(self) -> None:
        return self._score() if self.opt["action"] == "score" else self._write()

    def _write(self) -> None:
        from parlai_nrq.guesswhat.games import read_games
        from parlai_nrq.rating.chat_items import comparison_study, redundancy_study
        from parlai_nrq.rating.game_items import guessing_study
        from parlai_nrq.rating.study import key_path

        opt, paths = self.opt, name_systems(self.opt["files"])
        if opt["items"] < 1:
            raise NrqError(f"--items must be at least 1, not {opt['items']}")
        check_outputs([opt["out"]], inputs=chat_files(paths.values()))
        if opt["action"] == "guesswhat":
            games = {system: read_games(path) for system, path in paths.items()}
            study = guessing_study(games, opt["items"], opt["max_objects"], opt["images"], opt["seed"])
        else:
            build = redundancy_study if opt["action"] == "redundant" else comparison_study
            logs = {system: read_chats(path) for system, path in paths.items()}
            study = build(logs, opt["items"], opt["skip_turns"], opt["seed"])
        study.write(opt["out"])
        pages, key = study.page_paths(opt["out"]), key_path(opt["out"])
        print(f"Wrote {len(study.items):,} items to {', '.join(map(str, pages))}.")
        if opt["images"] and (bare := sum(not item.shown.get("photo") for item in study.items)):
            print(f"{bare:,} of them have no photo, and show only their boxes.")
        print(f"Send each rater {'one' if len(pages) > 1 else 'the'} page, and keep {key} to yourself. Then:")
        print(f"  parlai nrq_annotate score ratings-*.json --key {key}")

    def _score(self) -> None:
        from parlai_nrq.rating.formats import Key, read_stored
        from parlai_nrq.rating.scores import score_study
        from parlai_nrq.rating.summary import summary
        from parlai_nrq.rating.votes import gather_votes

        opt = self.opt
        key = read_stored(opt["key"], Key)
        # The referee's file may well match the same ratings-*.json.
        settled = {Path(path).resolve() for path in (opt["key"], opt["referee"]) if path}
        files = [path for path in chat_files(opt["files"]) if path.resolve() not in settled]
        check_outputs([opt["json"]], inputs=[*files, *settled])
        scores = score_study(key, gather_votes(key, files, opt["referee"]))
        print(summary(scores))
        if opt["json"]:
            with atomic_write(opt["json"]) as file:
                json.dump(scores, file, ensure_ascii=False, indent=1)
