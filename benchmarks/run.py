"""Time parlai_nrq beside its peers: python benchmarks/run.py NAME --json FILE"""

import argparse
import importlib
import json
import os
import platform
import sys
from pathlib import Path
from typing import Any

from parlai_nrq.errors import NrqError
from parlai_nrq.files import atomic_write, check_writable

FOLDER = Path(__file__).resolve().parent


def benchmark_names() -> list[str]:
    """A benchmark is a module of this folder with `add_arguments(parser)` and `run(args) -> dict`."""
    modules = sorted(path for path in FOLDER.glob("*.py") if path.stem != "run")
    return [path.stem for path in modules if "\ndef run(" in path.read_text(encoding="utf-8")]


def describe_machine() -> dict[str, Any]:
    machine: dict[str, Any] = {"platform": platform.platform(), "cores": os.cpu_count()}
    if torch := sys.modules.get("torch"):
        machine.update(torch=torch.__version__, threads=torch.get_num_threads())
        if torch.cuda.is_initialized():
            machine["gpu"] = torch.cuda.get_device_name()
    return machine


def main(argv: list[str]) -> None:
    chooser = argparse.ArgumentParser(description=__doc__)
    chooser.add_argument("name", choices=benchmark_names(), help="NAME --help lists a benchmark's options")
    name = chooser.parse_args(argv[:1]).name
    benchmark = importlib.import_module(name)
    parser = argparse.ArgumentParser(prog=f"{chooser.prog} {name}", description=benchmark.__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write the results")
    benchmark.add_arguments(parser)
    args = parser.parse_args(argv[1:])
    if args.json:
        args.json = args.json.resolve()
        check_writable(args.json)
    report = json.dumps({"benchmark": name, **benchmark.run(args), "machine": describe_machine()}, indent=2)
    print(report)
    if args.json:
        with atomic_write(args.json) as file:
            file.write(report + "\n")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except NrqError as error:
        sys.exit(str(error))
