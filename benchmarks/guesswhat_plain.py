"""GDSE as the reference code computes it, on our models' own weights.

Each example encodes its history from scratch, and the generator always runs for 30 positions.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence

from parlai_nrq.guesswhat.games import ANSWERS, Exchange, Game
from parlai_nrq.guesswhat.gdse import Gdse
from parlai_nrq.guesswhat.lstm import WordLstm
from parlai_nrq.guesswhat.oracle import Oracle
from parlai_nrq.guesswhat.play import finished
from parlai_nrq.guesswhat.vocabulary import ANSWER_IDS, MAX_QUESTION_TOKENS, QUESTION_MARK, SPECIALS, START

CANDIDATE_SLOTS = 20


def _padded(rows: Sequence[Sequence], length: int, fill: object, device: torch.device) -> Tensor:
    return torch.tensor([[*row, *[fill] * (length - len(row))] for row in rows], device=device)


def _last_hidden(reader: WordLstm, rows: Sequence[Sequence[int]]) -> Tensor:
    lengths = [len(row) for row in rows]
    words = reader.embedding(_padded(rows, max(lengths), 0, reader.embedding.weight.device))
    return reader.lstm(pack_padded_sequence(words, lengths, batch_first=True, enforce_sorted=False))[1][0][0]


def _states(model: Gdse, histories: Sequence[Sequence[int]], images: Tensor) -> Tensor:
    return model.encoder.join(torch.cat([_last_hidden(model.encoder.reader, histories), images], 1)).tanh()


def _guess_scores(model: Gdse, games: Sequence[Game], states: Tensor) -> Tensor:
    ids = [[candidate.category_id for candidate in game.scene.objects] for game in games]
    places = [[game.scene.spatial(index) for index in range(len(game.scene.objects))] for game in games]
    categories = _padded(ids, CANDIDATE_SLOTS, 0, model.device)
    spatial = _padded(places, CANDIDATE_SLOTS, (0.0,) * 8, model.device)
    objects = model.guesser.layers(torch.cat([model.guesser.category(categories), spatial], 2))
    return (objects @ states[:, :, None])[:, :, 0].masked_fill(categories == 0, -torch.inf)


def loss(model: Gdse, games: Sequence[Game], images: Tensor) -> Tensor:
    """The question loss plus the guesser's, on the T + 1 examples that a game of T questions makes."""
    histories, whole_dialogues, questions, owners = [], [], [], []
    for number, game in enumerate(games):
        history = [START]
        for exchange in game.exchanges:
            histories.append(history)
            questions.append(model.vocabulary.encode(exchange.question))
            owners.append(number)
            history = [*history, *questions[-1], ANSWER_IDS[exchange.answer]]
        whole_dialogues.append(history)
    images = model.dropout(images.to(model.device)[[*owners, *range(len(games))]])
    states = _states(model, histories + whole_dialogues, images)
    count, generator = len(questions), model.generator

    targets = _padded(questions, MAX_QUESTION_TOKENS, 0, model.device).t()
    words = generator.writer.embedding(F.pad(targets[:-1], (0, 0, 1, 0), value=START))
    inputs = torch.cat([words, generator.view(images[:count]).expand(len(words), -1, -1)], 2)
    start = states[None, :count]
    logits = generator.output(generator.writer.lstm(inputs, (start, torch.zeros_like(start)))[0])
    question_loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=0)
    wanted = torch.tensor([game.target for game in games], device=model.device)
    return question_loss + F.cross_entropy(_guess_scores(model, games, states[count:]), wanted)


def _ask(model: Gdse, states: Tensor, images: Tensor) -> list[list[int]]:
    generator, view = model.generator, model.generator.view(images)
    state, written = (states[None], torch.zeros_like(states)[None]), []
    tokens = torch.full((len(states),), START, device=model.device)
    for step in range(MAX_QUESTION_TOKENS):
        inputs = torch.cat([generator.writer.embedding(tokens), view], 1)
        output, state = generator.writer.lstm(inputs[None], state)
        first_word = len(SPECIALS) + (step == 0)
        tokens = generator.output(output[0])[:, first_word:].argmax(1) + first_word
        written.append(tokens)
    rows = [[*row[:-1], QUESTION_MARK] for row in torch.stack(written, 1).tolist()]
    return [row[: row.index(QUESTION_MARK) + 1] for row in rows]


def _answer(oracle: Oracle, games: Sequence[Game], questions: Sequence[Sequence[int]]) -> list[str]:
    ids = torch.tensor([game.scene.objects[game.target].category_id for game in games], device=oracle.device)
    spatial = torch.tensor([game.scene.spatial(game.target) for game in games], device=oracle.device)
    inputs = torch.cat([_last_hidden(oracle.reader, questions), oracle.category(ids), spatial], 1)
    return [ANSWERS[index] for index in oracle.rest(oracle.first(inputs)).argmax(1).tolist()]


@torch.inference_mode()
def play(model: Gdse, oracle: Oracle, games: Sequence[Game], images: Tensor, questions: int) -> list[Game]:
    """Greedy self-play of one batch. The players share a vocabulary."""
    images = images.to(model.device)
    histories = [[START] for _ in games]
    dialogues: list[list[Exchange]] = [[] for _ in games]
    for _ in range(questions):
        asked = _ask(model, _states(model, histories, images), images)
        for game, (tokens, answer) in enumerate(zip(asked, _answer(oracle, games, asked), strict=True)):
            histories[game] += [*tokens, ANSWER_IDS[answer]]
            dialogues[game].append(Exchange(model.vocabulary.decode(tokens), answer))
    guesses = _guess_scores(model, games, _states(model, histories, images)).argmax(1).tolist()
    return list(map(finished, games, dialogues, guesses))
