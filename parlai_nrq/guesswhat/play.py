"""Self-play: the referee between a questioner and an Oracle."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.games import MAX_QUESTIONS, QUESTIONS, Exchange, Game
from parlai_nrq.guesswhat.questioner import Questioner

ROWS_PER_BATCH = 4096
"""Games times beams. The more games a batch has, the more of their histories are the same."""


class Answerer(Protocol):
    def answer(self, games: Sequence[Game], questions: Sequence[str]) -> list[str]:
        """Yes, No or N/A to one question about each game's target."""


def play(
    questioner: Questioner,
    oracle: Answerer,
    games: Sequence[Game],
    questions: int | None = QUESTIONS,
    games_per_batch: int | None = None,
    seed: int = 0,
) -> list[Game]:
    """Play each game's scene and target afresh. With `questions` None, each keeps its own length."""
    if questions is not None and not 0 <= questions <= MAX_QUESTIONS:
        raise NrqError(f"a game has from 0 to {MAX_QUESTIONS} questions, not {questions}")
    lengths = [len(game.exchanges) if questions is None else questions for game in games]
    games_per_batch = games_per_batch or max(1, ROWS_PER_BATCH // questioner.strategy.search.width)
    # A scene's games go together, to share their work.
    order = sorted(range(len(games)), key=lambda index: games[index].scene.image.id)
    played: dict[int, Game] = {}
    for start in range(0, len(order), games_per_batch):
        batch = order[start : start + games_per_batch]
        results = _play_batch(
            questioner, oracle, [games[i] for i in batch], [lengths[i] for i in batch], seed
        )
        played.update(zip(batch, results, strict=True))
    return [played[index] for index in range(len(games))]


def _play_batch(
    questioner: Questioner, oracle: Answerer, games: list[Game], lengths: list[int], seed: int
) -> list[Game]:
    inquiry = questioner.begin([game.scene for game in games], [hash((seed, game.id)) for game in games])
    dialogues: list[list[Exchange]] = [[] for _ in games]
    for turn in range(max(lengths)):
        going = [index for index, length in enumerate(lengths) if turn < length]
        questions = inquiry.ask(going)
        exchanges = list(
            map(Exchange, questions, oracle.answer([games[index] for index in going], questions))
        )
        inquiry.hear(exchanges, going)
        for index, exchange in zip(going, exchanges, strict=True):
            dialogues[index].append(exchange)
    return list(map(finished, games, dialogues, inquiry.guess()))


def finished(game: Game, dialogue: Sequence[Exchange], guess: int) -> Game:
    """The game with a model's dialogue and guess in place of its own."""
    game = replace(game, exchanges=tuple(dialogue), guess=guess, source="self-play")
    return replace(game, status="success" if guess == game.target else "failure")
