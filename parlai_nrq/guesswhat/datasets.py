"""Sets of games: a folder in the official layout, the official download, or the built-in simulated set."""

import os
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import StrPath
from parlai_nrq.guesswhat.games import Game, read_games, write_games
from parlai_nrq.guesswhat.scenes import SPLITS, invent_scenes
from parlai_nrq.guesswhat.simulator import simulate_splits

OFFICIAL = "official"
OFFICIAL_URL = "https://florian-strub.com"
BUILT_IN_SCENES = 1_000


def split_file(folder: StrPath, split: str) -> Path:
    return Path(folder, f"guesswhat.{split}.jsonl.gz")


def load_split(source: StrPath | None, split: str, datapath: StrPath = ".") -> Sequence[Game]:
    """A split's games. `source` is a folder, "official" (kept under `datapath`) or None (built in)."""
    if not source:
        return _built_in()[split]
    folder = Path(datapath, "guesswhat") if source == OFFICIAL else Path(source).expanduser()
    packed = split_file(folder, split)
    if source == OFFICIAL and not packed.exists():
        _fetch(packed)
    for path in (packed, packed.with_suffix("")):
        if path.is_file():
            return _read_once(path.resolve(), path.stat().st_mtime_ns)
    if not folder.is_dir():
        cause = "is a file, but a folder of games is needed" if folder.exists() else "no such folder"
        raise InputError(folder, None, cause)
    raise InputError(folder, None, f"holds neither {packed.name} nor {packed.stem}")


@cache
def _built_in() -> dict[str, list[Game]]:
    return simulate_splits(invent_scenes(BUILT_IN_SCENES))


@lru_cache(maxsize=len(SPLITS))
def _read_once(path: Path, changed: int) -> Sequence[Game]:
    return read_games(path)


def write_splits(folder: StrPath, splits: Mapping[str, Sequence[Game]]) -> None:
    for split, games in splits.items():
        write_games(split_file(folder, split), games)


def describe_games(games: Sequence[Game]) -> str:
    """Such as "120 simulated games". Logs say this, so that simulated data is always named as such."""
    simulated = sum(game.simulated for game in games)
    if simulated in (0, len(games)):
        return f"{len(games):,} {'simulated' if simulated else 'human'} game{'s' * (len(games) != 1)}"
    return f"{len(games):,} games, {simulated:,} of them simulated"


def _fetch(path: Path) -> None:
    """No checksum is published, so a download takes its place only once it has been read whole."""
    from parlai_nrq.downloads import download

    url, draft = f"{OFFICIAL_URL}/{path.name}", path.with_name(f"{os.getpid()}.{path.name}")
    advice = f"Put a copy in {path.parent}, or make games with `parlai guesswhat_simulate`."
    download(url, draft, advice)
    try:
        read_games(draft)
        draft.replace(path)
    except InputError as error:
        draft.unlink()
        raise NrqError(f"{url} is not a games file: {error.cause}. {advice}") from error
