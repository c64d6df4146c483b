"""Scenes, dialogues and scores as text for a terminal."""

from collections import Counter
from collections.abc import Sequence

from parlai_nrq.guesswhat.games import Game, Scene

_COLUMNS, _ROWS = 60, 15


def scene_line(game: Game) -> str:
    """The scene in one line, without its target."""
    counts = Counter(candidate.category for candidate in game.scene.objects)
    objects = ", ".join(f"{count} x {name}" for name, count in counts.most_common())
    return f"{'Simulated game' if game.simulated else 'Game'} {game.id}: {objects}"


def transcript(game: Game) -> str:
    return "\n".join(f"{exchange.question} {exchange.answer}" for exchange in game.exchanges)


def outcome(game: Game) -> str:
    """The dialogue of a game that a model has played, and then its guess."""
    assert game.guess is not None
    verdict = "right" if game.won else f"wrong, it was {object_label(game.scene, game.target)}"
    return f"{transcript(game)}\nGuess: {object_label(game.scene, game.guess)}: {verdict}."


def object_label(scene: Scene, index: int) -> str:
    return f"{index + 1} ({scene.objects[index].category})"


def draw_scene(scene: Scene, target: int) -> str:
    """A map with each object's number at its centre and the target's box drawn in, then a key."""
    canvas = [[" "] * _COLUMNS for _ in range(_ROWS)]
    left, bottom, right, top, *_ = scene.spatial(target)
    (first_row, first_column), (last_row, last_column) = _cell(left, top), _cell(right, bottom)
    for row in range(first_row, last_row + 1):
        canvas[row][first_column : last_column + 1] = "." * (last_column + 1 - first_column)
    others = [index for index in range(len(scene.objects)) if index != target]
    for index in (*others, target):  # The target is drawn last, so that nothing hides it.
        label = f"[{index + 1}]" if index == target else str(index + 1)
        row, column = _cell(*scene.spatial(index)[4:6])
        column = min(max(column - len(label) // 2, 0), _COLUMNS - len(label))
        canvas[row][column : column + len(label)] = label
    edge = f"+{'-' * _COLUMNS}+"
    key = ", ".join(f"{number} {candidate.category}" for number, candidate in enumerate(scene.objects, 1))
    return "\n".join([edge, *(f"|{''.join(row)}|" for row in canvas), edge, key])


def _cell(x: float, y: float) -> tuple[int, int]:
    row, column = int((1 - y) / 2 * _ROWS), int((x + 1) / 2 * _COLUMNS)
    return min(max(row, 0), _ROWS - 1), min(max(column, 0), _COLUMNS - 1)


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def format_score(name: str, value: float | None) -> str:
    """A metric to the digits that it deserves."""
    formats = {"games": ",.0f", "words": ",.0f", "mo": ".3f", "nq": ".2f", "summary": ".3f", "p": ".2g"}
    return "-" if value is None else format(value, formats.get(name, ".1f"))
