import json
from types import SimpleNamespace

import pytest
import torch

from parlai_nrq.guesswhat.datasets import write_splits
from parlai_nrq.guesswhat.gdse import Gdse
from parlai_nrq.guesswhat.mixing import training_games
from parlai_nrq.guesswhat.model_files import save_player
from parlai_nrq.guesswhat.oracle import Oracle
from parlai_nrq.guesswhat.scenes import invent_scenes
from parlai_nrq.guesswhat.simulator import simulate_splits
from parlai_nrq.guesswhat.sizes import GdseSizes, OracleSizes
from parlai_nrq.guesswhat.training import Schedule, fit, oracle_loss, questioner_loss
from parlai_nrq.guesswhat.vectors import SUMMARY_SIZE, ImageVectors
from parlai_nrq.guesswhat.vocabulary import Vocabulary


@pytest.fixture(scope="session")
def splits():
    return simulate_splits(invent_scenes(60), 3)


@pytest.fixture(scope="session")
def games(splits):
    return training_games(splits["train"])


@pytest.fixture(scope="session")
def vocabulary(games):
    return Vocabulary.from_games(games)


@pytest.fixture(scope="session")
def images():
    return ImageVectors(SUMMARY_SIZE)


@pytest.fixture
def untrained(vocabulary):
    torch.manual_seed(0)
    return Gdse(vocabulary, GdseSizes(8, 12, 10, 6, SUMMARY_SIZE)).eval()


@pytest.fixture(scope="session")
def trained(tmp_path_factory, splits, images):
    """Two players that have learnt enough to hold a dialogue, their model files, and a folder of games."""
    folder = tmp_path_factory.mktemp("players")
    games = training_games(simulate_splits(invent_scenes(500, seed=1), 2)["train"])
    words = Vocabulary.from_games(games)
    torch.manual_seed(0)
    model = Gdse(words, GdseSizes(16, 32, 32, 8, SUMMARY_SIZE, 0, answer_model_size=16))
    oracle = Oracle(words, OracleSizes(16, 32, 16, 64, 32))
    for name, player, loss in (
        ("gdse", model, questioner_loss(model, images, modulo=1)),
        ("oracle", oracle, oracle_loss(oracle)),
    ):
        fit(player, games, loss, lambda _: 0, Schedule(10, 24, 1e-2), 0, folder / f"{name}.progress")
        save_player(player, folder / name)
    write_splits(folder / "games", splits)
    files = {f"{name}_file": str(folder / name) for name in ("gdse", "oracle")}
    return SimpleNamespace(model=model, oracle=oracle, data=str(folder / "games"), **files)


@pytest.fixture
def record():
    """A game as the official files hold it."""
    return {
        "id": 7,
        "status": "success",
        "timestamp": "2016-07-08 15:06:34",
        "questioner_id": 1,
        "image": {"id": 3, "width": 200, "height": 100, "file_name": "street.jpg"},
        "qas": [
            {"id": 1, "question": "Is it a car?", "answer": "No"},
            {"id": 2, "question": "is it red?", "answer": "N/A"},
        ],
        "objects": [
            {
                "id": 30,
                "category": "car",
                "category_id": 3,
                "bbox": [0, 0, 100, 50],
                "area": 9,
                "segment": [[0, 0]],
            },
            {
                "id": 0,
                "category": "dog",
                "category_id": 18,
                "bbox": [150, 50, 20, 25],
                "segment": {"counts": [1]},
            },
            {
                "id": 31,
                "category": "car",
                "category_id": 3,
                "bbox": [100, 10, 40, 40],
                "area": 9,
                "segment": [],
            },
        ],
        "object_id": 0,
    }


@pytest.fixture
def write(tmp_path):
    def write(*records, name="games.jsonl"):
        path = tmp_path / name
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return write
