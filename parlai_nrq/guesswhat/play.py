"""Self-play: the referee between a questioner and an Oracle."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.games import MAX_QUESTIONS, Exchange, Game
from parlai_nrq.guesswhat.questioner import Questioner

QUESTIONS = 5
GAMES_PER_BATCH = 512


class Answerer(Protocol):
    def answer(self, games: Sequence[Game], questions: Sequence[str]) -> list[str]:
        """Yes, No or N/A to one question about each game's target."""


def play(
    questioner: Questioner,
    oracle: Answerer,
    games: Sequence[Game],
    questions: int | None = QUESTIONS,
    games_per_batch: int = GAMES_PER_BATCH,
    seed: int = 0,
) -> list[Game]:
    """Play each game's scene and target afresh. With `questions` None, each lasts as long as its own dialogue."""
    if questions is not None and not 0 <= questions <= MAX_QUESTIONS:
        raise NrqError(f"a game has from 0 to {MAX_QUESTIONS} questions, not {questions}")
    lengths = [len(game.exchanges) if questions is None else questions for game in games]
    # Longest first, so that finished games fall off the end; and a scene's games together, to share their work.
    order = sorted(range(len(games)), key=lambda index: (-lengths[index], games[index].scene.image.id))
    played: dict[int, Game] = {}
    for start in range(0, len(order), games_per_batch):
        batch = order[start : start + games_per_batch]
        results = _play_batch(questioner, oracle, [games[i] for i in batch], [lengths[i] for i in batch], seed)
        played.update(zip(batch, results, strict=True))
    return [played[index] for index in range(len(games))]


def _play_batch(
    questioner: Questioner, oracle: Answerer, games: list[Game], lengths: list[int], seed: int
) -> list[Game]:
    inquiry = questioner.begin([game.scene for game in games], [hash((seed, game.id)) for game in games])
    dialogues: list[list[Exchange]] = [[] for _ in games]
    guesses: list[int] = []
    for turn in range(lengths[0] + 1):
        going = sum(length > turn for length in lengths)
        if going < len(games) - len(guesses):
            guesses = inquiry.guess(going) + guesses
            inquiry.keep_first(going)
        if going:
            questions = inquiry.ask()
            answers = oracle.answer(games[:going], questions)
            inquiry.hear(questions, answers)
            for dialogue, question, answer in zip(dialogues, questions, answers, strict=False):
                dialogue.append(Exchange(question, answer))
    return [finished(*outcome) for outcome in zip(games, dialogues, guesses, strict=True)]


def finished(game: Game, dialogue: Sequence[Exchange], guess: int) -> Game:
    """The game with a model's dialogue and guess in place of its own."""
    game = replace(game, exchanges=tuple(dialogue), guess=guess, source="self-play")
    return replace(game, status="success" if guess == game.target else "failure")
