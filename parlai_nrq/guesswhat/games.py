"""Scenes and games, and their files in the official format (de Vries et al. 2017)."""

import gzip
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, FiniteFloat, ValidationError

from parlai_nrq.chats.records import read_records
from parlai_nrq.errors import InputError
from parlai_nrq.files import StrPath, atomic_write

VERSION = 1
ANSWERS = NO, YES, NOT_APPLICABLE = ("No", "Yes", "N/A")
MAX_QUESTION_CHARS = 2_000
MAX_QUESTIONS = 500
QUESTIONS = 5
"""How many the paper's questioner asks."""

Source = Literal["human", "simulated", "self-play"]
Status = Literal["success", "failure", "incomplete"]
Name = Annotated[str, AfterValidator(str.strip)]
Side = Annotated[FiniteFloat, Field(ge=0)]

_ANSWER_SPELLINGS = {"no": NO, "n": NO, "yes": YES, "y": YES, "n/a": NOT_APPLICABLE, "na": NOT_APPLICABLE}


def parse_answer(text: str) -> str:
    """The official spelling of an answer, however a person or another model's log wrote it."""
    answer = _ANSWER_SPELLINGS.get(text.strip().lower().strip("<>.!"))
    if answer is None:
        raise ValueError(f"an answer is Yes, No or N/A, not {text[:40]!r}")
    return answer


@dataclass(frozen=True, slots=True)
class Image:
    id: int
    width: Annotated[int, Field(gt=0)]
    height: Annotated[int, Field(gt=0)]
    file_name: str | None = None
    coco_url: str | None = None
    flickr_url: str | None = None


@dataclass(frozen=True, slots=True)
class Candidate:
    id: int
    category: Name
    category_id: Annotated[int, Field(ge=0)]
    bbox: tuple[FiniteFloat, FiniteFloat, Side, Side]
    """Left, top, width and height, in pixels from the top-left corner."""


@dataclass(frozen=True, slots=True, eq=False)
class Scene:
    """All that a questioner may know before it asks. Games on one image share one Scene."""

    image: Image
    objects: tuple[Candidate, ...]

    def spatial(self, index: int) -> tuple[float, ...]:
        """Left, bottom, right, top, centre x, centre y, width and height. The image spans -1 to 1."""
        x, y, width, height = self.objects[index].bbox
        left, width = 2 * x / self.image.width - 1, 2 * width / self.image.width
        top, height = 1 - 2 * y / self.image.height, 2 * height / self.image.height
        return left, top - height, left + width, top, left + width / 2, top - height / 2, width, height


@dataclass(frozen=True, slots=True)
class Exchange:
    question: Annotated[str, Field(max_length=MAX_QUESTION_CHARS)]
    answer: Annotated[str, AfterValidator(parse_answer)]


@dataclass(frozen=True, slots=True)
class Game:
    id: int
    scene: Scene
    target: int
    """An index into `scene.objects`, as is `guess`."""
    exchanges: tuple[Exchange, ...]
    status: Status
    guess: int | None = None
    source: Source = "human"
    """Who wrote the dialogue."""
    simulated: bool = False
    """Whether the game comes from the simulator, even if self-play has since replaced its dialogue."""

    @property
    def won(self) -> bool:
        return self.status == "success"


@dataclass(frozen=True, slots=True)
class Dialogue:
    """What the metrics need of a game. Published logs often hold no more."""

    id: int | str | None
    exchanges: tuple[Exchange, ...]
    won: bool | None
    simulated: bool = False


_AnyCaseStatus = Annotated[Status, BeforeValidator(lambda status: str(status).strip().lower())]


class _DialogueRecord(BaseModel):
    version: Literal[1] = 1
    qas: tuple[Exchange, ...] = Field(max_length=MAX_QUESTIONS)
    id: int | str | None = None
    status: _AnyCaseStatus | None = None
    success: bool | None = None
    simulated: bool = False


class _GameRecord(_DialogueRecord):
    id: int
    status: _AnyCaseStatus
    image: Image
    objects: tuple[Candidate, ...]
    object_id: int
    guess_object_id: int | None = None
    source: Source = "human"


@contextmanager
def faults_at(path: StrPath, line: int | None) -> Iterator[None]:
    """Report a record's first faulty field as a one-line error."""
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        cause = "is missing" if fault["type"] == "missing" else f"is wrong: {fault['msg']}"
        raise InputError(path, line, f"`{field}` {cause.replace('Value error, ', '')}") from error


def read_games(path: StrPath) -> list[Game]:
    """Every game of a file, whatever its status."""
    games: list[Game] = []
    scenes: dict[int, Scene] = {}
    for line, fields in read_records(path):
        with faults_at(path, line):
            record = _GameRecord.model_validate(fields)
        ids = [candidate.id for candidate in record.objects]
        if ids.count(record.object_id) != 1:
            fault = "is there twice" if record.object_id in ids else "is missing"
            cause = f"the target of game {record.id}, object {record.object_id}, {fault} in `objects`"
            raise InputError(path, line, cause)
        scene = scenes.get(record.image.id)
        if scene is None or (scene.image, scene.objects) != (record.image, record.objects):
            scene = scenes[record.image.id] = Scene(record.image, record.objects)
        guess = ids.index(record.guess_object_id) if record.guess_object_id in ids else None
        target = ids.index(record.object_id)
        games.append(
            Game(record.id, scene, target, record.qas, record.status, guess, record.source, record.simulated)
        )
    if not games:
        raise InputError(path, None, "holds no games")
    return games


def read_dialogues(path: StrPath) -> list[Dialogue]:
    """The dialogues of a games file, with or without candidate lists."""
    dialogues = []
    for line, fields in read_records(path):
        with faults_at(path, line):
            record = _DialogueRecord.model_validate(fields)
        won = record.success if record.status is None else record.status == "success"
        dialogues.append(Dialogue(record.id, record.qas, won, record.simulated))
    if not dialogues:
        raise InputError(path, None, "holds no games")
    return dialogues


def game_record(game: Game) -> dict[str, Any]:
    """A game in the official format, with our four fields last."""
    image, objects = game.scene.image, game.scene.objects
    return {
        "id": game.id,
        "status": game.status,
        "timestamp": "",
        "questioner_id": 0,
        "image": {
            "id": image.id,
            "width": image.width,
            "height": image.height,
            "file_name": image.file_name or "",
            "coco_url": image.coco_url or "",
            "flickr_url": image.flickr_url or "",
        },
        "qas": [
            {"id": number, "question": exchange.question, "answer": exchange.answer}
            for number, exchange in enumerate(game.exchanges)
        ],
        "objects": [_object_record(candidate) for candidate in objects],
        "object_id": objects[game.target].id,
        "guess_object_id": None if game.guess is None else objects[game.guess].id,
        "source": game.source,
        "simulated": game.simulated,
        "version": VERSION,
    }


def _object_record(candidate: Candidate) -> dict[str, Any]:
    # No player reads outlines, so they are not kept; other readers of the format get the box's.
    left, top, width, height = candidate.bbox
    right, bottom = round(left + width, 2), round(top + height, 2)
    return {
        "id": candidate.id,
        "category": candidate.category,
        "category_id": candidate.category_id,
        "bbox": list(candidate.bbox),
        "area": round(width * height, 2),
        "segment": [[left, top, right, top, right, bottom, left, bottom]],
    }


def write_games(path: StrPath, games: Iterable[Game]) -> None:
    """Write JSON Lines, gzipped if the name ends in .gz."""
    lines = ((json.dumps(game_record(game)) + "\n").encode() for game in games)
    with atomic_write(path, "wb") as file:
        if Path(path).suffix == ".gz":
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed:
                packed.writelines(lines)
        else:
            file.writelines(lines)
