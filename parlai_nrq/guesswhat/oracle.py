"""The baseline Oracle (de Vries et al. 2017): it sees the question, and the target's category and box."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parlai_nrq.guesswhat.games import ANSWERS, Game
from parlai_nrq.guesswhat.lstm import WordLstm, pack
from parlai_nrq.guesswhat.sizes import OracleSizes
from parlai_nrq.guesswhat.vectors import SPATIAL_SIZE, Candidates, candidates_of
from parlai_nrq.guesswhat.vocabulary import Tokens, Vocabulary


class Oracle(nn.Module):
    def __init__(self, vocabulary: Vocabulary, sizes: OracleSizes) -> None:
        super().__init__()
        self.vocabulary, self.sizes = vocabulary, sizes
        self.reader = WordLstm(len(vocabulary), sizes.embedding_size, sizes.hidden_size)
        self.category = nn.Embedding(sizes.categories, sizes.category_size)
        self.first = nn.Linear(sizes.hidden_size + sizes.category_size + SPATIAL_SIZE, sizes.first_layer_size)
        widths = (sizes.first_layer_size, sizes.second_layer_size, len(ANSWERS))
        self.rest = nn.Sequential(
            *(part for pair in pairwise(widths) for part in (nn.ReLU(), nn.Linear(*pair)))
        )

    @property
    def device(self) -> torch.device:
        return self.first.weight.device

    def forward(self, games: Sequence[Game], questions: Sequence[str]) -> Tensor:
        """Logits [B, 3] of the answers to one question about each game's target."""
        scenes, targets = [game.scene for game in games], [game.target for game in games]
        objects = self.object_terms(candidates_of(scenes, self.sizes.categories, self.device, targets))
        return self.rest(self.question_terms([self.vocabulary.encode(text) for text in questions]) + objects)

    # The first layer is a sum of two terms, so Q questions about C objects cost Q + C products, not Q * C.
    def question_terms(self, questions: Sequence[Tokens]) -> Tensor:
        distinct: dict[Tokens, int] = {}
        where = torch.tensor([distinct.setdefault(tokens, len(distinct)) for tokens in questions])
        packed = pack(list(distinct), self.device)
        terms = F.linear(self.reader(packed)[packed.ends], self.first.weight[:, : self.sizes.hidden_size])
        return terms.index_select(0, where.to(self.device))

    def object_terms(self, objects: Candidates) -> Tensor:
        inputs = torch.cat([self.category(objects.categories), objects.spatial], 1)
        return F.linear(inputs, self.first.weight[:, self.sizes.hidden_size :], self.first.bias)

    @torch.inference_mode()
    def answer(self, games: Sequence[Game], questions: Sequence[str]) -> list[str]:
        return [ANSWERS[index] for index in self(games, questions).argmax(1).tolist()]

    def read_games(self, games: Sequence[Game]) -> tuple[Tensor, Tensor]:
        """Logits [Q, 3] for all the games' questions, and the answers [Q] that were given."""
        turns = [(game, turn) for game in games for turn in game.exchanges]
        given = torch.tensor([ANSWERS.index(turn.answer) for _, turn in turns], device=self.device)
        return self([game for game, _ in turns], [turn.question for _, turn in turns]), given
