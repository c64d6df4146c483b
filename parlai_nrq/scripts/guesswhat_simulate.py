"""Simulate GuessWhat?! games on COCO-format annotations or made-up scenes."""

from parlai.core.params import ParlaiParser
from parlai.core.script import ParlaiScript, register_script

from parlai_nrq.errors import NrqError
from parlai_nrq.files import check_writable
from parlai_nrq.guesswhat.datasets import BUILT_IN_SCENES, describe_games, split_file, write_splits
from parlai_nrq.guesswhat.games import read_games
from parlai_nrq.guesswhat.scenes import SPLITS, invent_scenes, read_scenes
from parlai_nrq.guesswhat.simulator import MISTAKE_RATE, simulate_splits
from parlai_nrq.scripts.base import command_parser


@register_script("guesswhat_simulate")
class Simulate(ParlaiScript):
    @classmethod
    def setup_args(cls) -> ParlaiParser:
        parser = command_parser(
            __doc__, "parlai guesswhat_simulate --scenes instances_val2017.json --out games"
        )
        add = parser.add_argument
        add("--out", required=True, metavar="DIR", help="gets guesswhat.{train,valid,test}.jsonl.gz")
        add("--scenes", metavar="FILE", help="COCO-format annotations; without them, scenes are made up")
        add("--num-scenes", type=int, help=f"use this many scenes; all, or {BUILT_IN_SCENES} made-up ones")
        add("--games-per-scene", type=int, default=4, help="each has another target, while there are any")
        add("--mistake-rate", type=float, default=MISTAKE_RATE, help="the share of wrong answers")
        add("--seed", type=int, default=0, help="changes the games, but not an image's split")
        return parser

    def run(self) -> None:
        opt, count = self.opt, self.opt["num_scenes"]
        if opt["games_per_scene"] < 1 or (count is not None and count < 1):
            raise NrqError("--games-per-scene and --num-scenes must be at least 1")
        if not 0 <= opt["mistake_rate"] <= 1:
            raise NrqError("--mistake-rate lies between 0 and 1")
        for path in (split_file(opt["out"], split) for split in SPLITS):
            check_writable(path)
            if path.exists() and not all(game.simulated for game in read_games(path)):
                raise NrqError(f"{path} holds human games, which would be lost; name another --out")
        if opt["scenes"]:
            scenes = read_scenes(opt["scenes"])[:count]
        else:
            scenes = invent_scenes(count or BUILT_IN_SCENES, opt["seed"])
        splits = simulate_splits(scenes, opt["games_per_scene"], opt["seed"], opt["mistake_rate"])
        if not all(splits.values()):
            raise NrqError(f"{len(scenes)} scenes are too few to give each of {', '.join(SPLITS)} an image")
        write_splits(opt["out"], splits)
        for split, games in splits.items():
            print(f"{split_file(opt['out'], split)}: {describe_games(games)}")
