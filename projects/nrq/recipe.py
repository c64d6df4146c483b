"""Rebuild the shipped models: python projects/nrq/recipe.py --data DIR --out runs/nrq

Each step leaves a mark when it ends, so the same command resumes an interrupted run. The adapters and
zoo_manifest.json of this checkout are replaced as the steps finish.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from layout import Run
from steps import SHIPPED, STEPS


def needed(goals: list[str], done: set[str]) -> list[str]:
    """The steps that the goals still wait on, in the recipe's order."""
    wanted, frontier = set(), list(goals)
    while frontier:
        if (name := frontier.pop()) not in wanted | done:
            wanted.add(name)
            frontier += STEPS[name].needs
    return [name for name in STEPS if name in wanted]


def run_steps(args: argparse.Namespace) -> None:
    marks, began = args.out / "done", time.monotonic()
    for folder in (marks, args.out / "logs"):
        folder.mkdir(parents=True, exist_ok=True)
    waiting = needed(args.steps or SHIPPED, {path.name for path in marks.iterdir()})
    running: dict[str, subprocess.Popen[bytes]] = {}
    failed = []
    while True:
        unfinished = {*waiting, *running, *failed}
        for name in [
            name for name in waiting if unfinished.isdisjoint(STEPS[name].needs + STEPS[name].after)
        ]:
            if len(running) < args.jobs:
                waiting.remove(name)
                with open(args.out / "logs" / f"{name}.log", "ab") as log:
                    command = [sys.executable, *sys.argv, "--only", name]
                    running[name] = subprocess.Popen(command, stdout=log, stderr=log)
        if not running:
            break
        time.sleep(0.2)
        for name in [name for name, process in running.items() if process.poll() is not None]:
            if running.pop(name).returncode:
                failed.append(name)
            else:
                (marks / name).touch()
            print(
                f"{time.monotonic() - began:6.0f} s  {name} {'FAILED' if name in failed else 'done'}",
                flush=True,
            )
    if failed:
        sys.exit(f"{', '.join(failed)} failed; see {args.out / 'logs'}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "steps", nargs="*", metavar="STEP", help=f"Of {', '.join(STEPS)}. Default: the shipped models."
    )
    parser.add_argument("--data", type=Path, required=True, help="The public corpora; see docs/models.md.")
    parser.add_argument("--out", type=Path, default=Path("runs/nrq"))
    parser.add_argument(
        "--jobs", type=int, default=1, help="Steps to run at once. An 80 GB GPU has room for 5."
    )
    parser.add_argument("--scale", type=float, default=1.0, help="Shrinks every step, for a trial.")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.steps) - set(STEPS):
        parser.error(f"no such step: {', '.join(sorted(unknown))}")
    if args.only:
        STEPS[args.only].work(Run(args.data, args.out, args.scale))
    else:
        run_steps(args)


if __name__ == "__main__":
    main()
