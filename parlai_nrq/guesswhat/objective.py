"""GDSE's losses on a batch of whole games. One pass over a dialogue gives the state before each turn."""

import random
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import torch
from torch import Tensor

from parlai_nrq.guesswhat.games import Game
from parlai_nrq.guesswhat.gdse import Gdse
from parlai_nrq.guesswhat.lstm import pack
from parlai_nrq.guesswhat.vocabulary import ANSWER_IDS, START, Tokens
from parlai_nrq.objectives import losses

UNLIKELIHOOD_WEIGHT = 1.0


class Terms(NamedTuple):
    """One loss for each item, and the game that it belongs to."""

    losses: Tensor
    games: list[int]


class GameLosses(NamedTuple):
    question: Terms | None
    """For each token of the questions to imitate."""
    repeat: Terms | None
    """For each question to avoid."""
    guess: Terms | None
    answer: Terms | None
    """For each answer, if the questioner has an answer model."""

    def total(self, unlikelihood_weight: float) -> Tensor:
        weighted = (
            (self.question, 1.0),
            (self.repeat, unlikelihood_weight),
            (self.guess, 1.0),
            (self.answer, 1.0),
        )
        return torch.stack([weight * terms.losses.mean() for terms, weight in weighted if terms]).sum()


class _Turn(NamedTuple):
    game: int
    state: int
    tokens: Tokens


def trains_guesser(epoch: int, modulo: int) -> bool:
    """The modulo-n schedule, for epochs counted from 0."""
    return epoch % modulo == 0


def game_losses(
    model: Gdse, games: Sequence[Game], images: Tensor, guesser: bool = True, unlikelihood: bool = False
) -> GameLosses:
    """With `unlikelihood`, a repeat is not imitated, and each turn also has an earlier question to avoid."""
    device, encode = model.device, model.vocabulary.encode
    histories, state_games, last_states = [], [], []
    cuts: list[int] = []  # where each state is read, in the histories joined end to end
    imitate: list[_Turn] = []
    avoid: list[_Turn] = []
    offset = 0
    for number, game in enumerate(games):
        history, asked = [START], list[Tokens]()
        for exchange in game.exchanges:
            turn = _Turn(number, len(cuts), encode(exchange.question))
            cuts.append(offset + len(history) - 1)
            repeats = turn.tokens in asked
            if not (unlikelihood and repeats):
                imitate.append(turn)
            if unlikelihood and asked:
                earlier = turn.tokens if repeats else random.choice(asked)
                avoid.append(turn._replace(tokens=_up_to_keyword(earlier, () if repeats else turn.tokens)))
            asked.append(turn.tokens)
            history += (*turn.tokens, ANSWER_IDS[exchange.answer])
        offset += len(history)
        last_states.append(len(cuts))
        cuts.append(offset - 1)
        state_games += [number] * (len(asked) + 1)
        histories.append(history)

    def tensor(values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=device)

    images = model.dropout(images.to(device))
    packed = pack(histories, device)
    hidden = model.encoder.reader(packed).index_select(0, packed.places[tensor(cuts)])
    states = model.encoder(hidden, model.encoder.image_terms(images).index_select(0, tensor(state_games)))

    avoid = [turn for turn in avoid if turn.tokens]
    question = repeat = guess = answer = None
    if imitate:
        owners, starts, questions = zip(*imitate, *avoid, strict=True)
        outputs = model.generator(questions, states.index_select(0, tensor(starts)), images, tensor(owners))
        tokens = tensor(list(chain.from_iterable(turn.tokens for turn in imitate)))
        token_losses = losses.likelihood(model.generator.output(outputs[: len(tokens)]), tokens)
        question = Terms(token_losses, [turn.game for turn in imitate for _ in turn.tokens])
    if avoid:
        ends = tensor(list(accumulate(len(turn.tokens) for turn in avoid))) + len(tokens) - 1
        logits, keywords = model.generator.output(outputs[ends]), tensor([turn.tokens[-1] for turn in avoid])
        repeat = Terms(losses.unlikelihood(logits, keywords), [turn.game for turn in avoid])
    if guesser:
        scores = model.guesser(states[tensor(last_states)], model.candidates([game.scene for game in games]))
        guess = Terms(
            losses.likelihood(scores, tensor([game.target for game in games])), [*range(len(games))]
        )
    if imitate and model.answer_model is not None:
        answer_games = [number for number, game in enumerate(games) for _ in game.exchanges]
        answer = Terms(losses.likelihood(*model.answer_model.read_games(games)), answer_games)
    return GameLosses(question, repeat, guess, answer)


def _up_to_keyword(question: Tokens, wanted: Tokens) -> Tokens:
    """The question as far as its rarest word that the `wanted` question lacks; empty if there is none.

    Only that word is penalised: pushing down "is it a" would damage every good question too.
    """
    keyword = max(set(question[:-1]).difference(wanted), default=None)
    return () if keyword is None else question[: question.index(keyword) + 1]
