"""The paper's training sets: mixed batches (Experiment 1), and their controls (Experiment 2)."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace

from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.games import NO, YES, Exchange, Game

MAX_TRAINING_QUESTIONS = 19
_OPPOSITE = {YES: NO, NO: YES}


def training_games(games: Sequence[Game], max_questions: int = MAX_TRAINING_QUESTIONS) -> list[Game]:
    """The paper's filter: games won in fewer than 20 turns. A game with no question teaches nothing."""
    return [game for game in games if game.won and 0 < len(game.exchanges) <= max_questions]


def mix(
    games: Sequence[Game], share: float, self_play: Callable[[list[Game]], list[Game]], seed: int = 0
) -> list[Game]:
    """Replace a share of the games, in place, by self-play on those same games, won or lost."""
    chosen = _choose(range(len(games)), share, len(games), random.Random(seed))
    played = dict(zip(chosen, self_play([games[index] for index in chosen]), strict=True))
    return [played.get(index, game) for index, game in enumerate(games)]


def swap_answers(games: Sequence[Game], share: float, seed: int = 0) -> list[Game]:
    """Turn a share of all the Yes and No answers into their opposites."""
    places = [
        (index, turn)
        for index, game in enumerate(games)
        for turn, exchange in enumerate(game.exchanges)
        if exchange.answer in _OPPOSITE
    ]
    dialogues = [list(game.exchanges) for game in games]
    for place in _choose(range(len(places)), share, len(places), random.Random(seed)):
        index, turn = places[place]
        exchange = dialogues[index][turn]
        dialogues[index][turn] = Exchange(exchange.question, _OPPOSITE[exchange.answer])
    return [replace(game, exchanges=tuple(turns)) for game, turns in zip(games, dialogues, strict=True)]


def inject_repeats(games: Sequence[Game], share: float, seed: int = 0) -> list[Game]:
    """In a share of the games, say one random question and its answer again, at a random later point."""
    rng, changed = random.Random(seed), list(games)
    for index in _choose([i for i, game in enumerate(games) if game.exchanges], share, len(games), rng):
        turns = list(games[index].exchanges)
        original = rng.randrange(len(turns))
        turns.insert(rng.randint(original + 1, len(turns)), turns[original])
        changed[index] = replace(games[index], exchanges=tuple(turns))
    return changed


def _choose(indexes: Sequence[int], share: float, total: int, rng: random.Random) -> list[int]:
    """With one seed, a smaller share is part of a larger one."""
    if not 0 <= share <= 1:
        raise NrqError(f"a share lies between 0 and 1, not at {share:g}")
    return sorted(rng.sample(indexes, len(indexes))[: round(share * total)])
