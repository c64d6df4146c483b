"""Testoni and Bernardi's Tables 1 to 3, and the methods past the paper. Run it again to resume.

python projects/guesswhat/recipe.py --scenes instances_val2017.json --out runs/guesswhat
python projects/guesswhat/recipe.py --data official --image-vectors vectors --scale paper --out runs/official
"""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import tables
import torch
from experiments import Experiments, Scale

from parlai_nrq.errors import NrqError
from parlai_nrq.files import atomic_write, check_writable
from parlai_nrq.guesswhat.datasets import (
    BUILT_IN_SCENES,
    describe_games,
    load_split,
    split_file,
    write_splits,
)
from parlai_nrq.guesswhat.games import Game
from parlai_nrq.guesswhat.model_files import save_player
from parlai_nrq.guesswhat.scenes import SPLITS, invent_scenes, read_scenes
from parlai_nrq.guesswhat.simulator import simulate_splits
from parlai_nrq.guesswhat.sizes import GdseSizes, OracleSizes
from parlai_nrq.guesswhat.training import Schedule
from parlai_nrq.guesswhat.vectors import SUMMARY_SIZE

VERSION = 1
SCALES = {
    "paper": Scale(GdseSizes(), Schedule(), OracleSizes(), Schedule(16, 200, modulo=1), 128, Schedule(15)),
    "small": Scale(
        GdseSizes(32, 96, 96, 32, SUMMARY_SIZE, 0.1),
        Schedule(11, 32, 6e-3, modulo=5, final_rate_share=0.2),
        OracleSizes(32, 64, 32, 128, 64),
        Schedule(8, 32, 5e-3, modulo=1, final_rate_share=0.1),
        32,
        Schedule(2, 32, 3e-3, modulo=1, final_rate_share=0.4),
    ),
    "trial": Scale(
        GdseSizes(8, 16, 16, 8, SUMMARY_SIZE),
        Schedule(1, 16, 3e-2),
        OracleSizes(8, 8, 8, 16, 8),
        Schedule(1, 16, 3e-2),
        4,
        Schedule(1, 16, 1e-2),
    ),
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, source = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="gets the models, the played games and tables.md",
    )
    source("--data", metavar="DIR", help="games in the official layout, or `official` to download them")
    source(
        "--scenes", metavar="FILE", help="COCO-format annotations to simulate on (default: made-up scenes)"
    )
    add("--games-per-scene", type=int, default=6, help="when simulating")
    add("--image-vectors", metavar="DIR", help="from `parlai guesswhat_features`")
    add("--scale", choices=SCALES, default="small", help="`trial` only shows that everything runs")
    add("--seeds", type=int, default=3, help="for the main comparison; the other tables use the first")
    add(
        "--split",
        choices=("valid", "test"),
        default="test",
        help="to report on; use valid to choose settings",
    )
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args(argv)
    if min(args.seeds, args.games_per_scene) < 1:
        parser.error("--seeds and --games-per-scene must be at least 1")
    return args


def load_games(args: argparse.Namespace) -> dict[str, Sequence[Game]]:
    folder = args.data or args.out / "games"
    if not args.data and not split_file(folder, SPLITS[-1]).exists():
        scenes = read_scenes(args.scenes) if args.scenes else invent_scenes(BUILT_IN_SCENES)
        write_splits(folder, simulate_splits(scenes, args.games_per_scene))
    return {split: load_split(folder, split, args.out) for split in SPLITS}


def check_same_run(args: argparse.Namespace, scale: Scale) -> None:
    """Results made with other settings must not be taken for this run's."""
    inputs = {name: getattr(args, name) for name in ("data", "scenes", "games_per_scene", "image_vectors")}
    settings, path = {"version": VERSION, **inputs, "scale": asdict(scale)}, args.out / "settings.json"
    check_writable(path)
    if path.exists() and any((args.out / made).exists() for made in ("games", "models")):
        earlier = json.loads(path.read_bytes())
        if changed := [name for name in settings if earlier.get(name) != settings[name]]:
            raise NrqError(f"{args.out} holds a run with another {changed[0]}; name a new --out")
    with atomic_write(path) as file:
        json.dump(settings, file, indent=1)


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(argv)
    scale, seeds, split = SCALES[args.scale], list(range(1, args.seeds + 1)), args.split
    if args.image_vectors:
        scale = replace(scale, gdse=replace(scale.gdse, image_vector_size=GdseSizes().image_vector_size))
    check_same_run(args, scale)
    lab = Experiments(load_games(args), scale, args.out, args.image_vectors, args.device)
    about = [f"- {name}: {describe_games(games)}" for name, games in lab.splits.items()]
    print(*about, sep="\n", file=sys.stderr)

    best = tables.best_method(lab, seeds[0])
    strategy = {name: value for name, value in asdict(best.strategy).items() if name != "search"}
    search = {"inference": best.strategy.search.method, "beam_size": best.strategy.search.beam_size}
    save_player(
        lab.player(best, seeds[0]),
        args.out / "models/best/model",
        {**strategy, **search, "image_vectors": args.image_vectors},
    )
    made = [
        tables.main_comparison(lab, seeds, split),
        tables.training_sets(lab, seeds[0]),
        tables.mixed_batches(lab, seeds[0], split),
        tables.controls(lab, seeds[0], split),
    ]
    accuracy = lab.answer_accuracy(lab.oracle, split)
    about += [
        f"- Scores are on the {split} games. The Oracle gives {accuracy:.1f}% of their answers.",
        f"- Best on the validation games: {best.label}.\n",
    ]
    report = "\n".join([*about, *(table.markdown() for table in made)])
    with atomic_write(args.out / "tables.md") as file:
        file.write(report)
    with atomic_write(args.out / "results.json") as file:
        results = {"split": split, "oracle_accuracy": accuracy, "best": best.label}
        json.dump(
            {"version": VERSION, **results, "tables": {table.title: table.rows for table in made}},
            file,
            indent=1,
        )
    print(report)


if __name__ == "__main__":
    try:
        main()
    except NrqError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. Run the same command to resume.")
