"""GDSE (Shekhar et al. 2019): one dialogue state feeds a question generator and a guesser."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parlai_nrq.guesswhat.games import Scene
from parlai_nrq.guesswhat.lstm import WordLstm, pack
from parlai_nrq.guesswhat.oracle import Oracle
from parlai_nrq.guesswhat.sizes import GdseSizes, OracleSizes
from parlai_nrq.guesswhat.vectors import SPATIAL_SIZE, Candidates, candidates_of
from parlai_nrq.guesswhat.vocabulary import START, Tokens, Vocabulary


class Encoder(nn.Module):
    def __init__(self, words: int, sizes: GdseSizes) -> None:
        super().__init__()
        self.reader = WordLstm(words, sizes.embedding_size, sizes.encoder_size)
        self.join = nn.Linear(sizes.encoder_size + sizes.image_vector_size, sizes.state_size)

    def image_terms(self, images: Tensor) -> Tensor:
        """The image's share of the state, which is the same at every turn."""
        return F.linear(images, self.join.weight[:, self.reader.hidden_size :], self.join.bias)

    def forward(self, hidden: Tensor, image_terms: Tensor) -> Tensor:
        """Dialogue states, from the LSTM's outputs at the ends of the histories."""
        return torch.addmm(image_terms, hidden, self.join.weight[:, : self.reader.hidden_size].t()).tanh()


class QuestionGenerator(nn.Module):
    def __init__(self, words: int, sizes: GdseSizes) -> None:
        super().__init__()
        self.view = nn.Sequential(nn.Linear(sizes.image_vector_size, sizes.state_size), nn.ReLU())
        self.writer = WordLstm(words, sizes.embedding_size, sizes.state_size, context_size=sizes.state_size)
        self.output = nn.Linear(sizes.state_size, words)

    def forward(self, questions: Sequence[Tokens], states: Tensor, images: Tensor, owners: Tensor) -> Tensor:
        """The LSTM's output before each token, [N, d]. Question q is on `images[owners[q]]`."""
        packed = pack([(START, *question[:-1]) for question in questions], states.device)
        return self.writer(packed, states, self.view(images), owners).index_select(0, packed.places)


class Guesser(nn.Module):
    def __init__(self, sizes: GdseSizes) -> None:
        super().__init__()
        self.category = nn.Embedding(sizes.categories, sizes.category_size)
        self.layers = nn.Sequential(
            nn.Linear(sizes.category_size + SPATIAL_SIZE, sizes.state_size),
            nn.ReLU(),
            nn.Linear(sizes.state_size, sizes.state_size),
            nn.ReLU(),
        )

    def forward(self, states: Tensor, candidates: Candidates) -> Tensor:
        """Scores [B, M]. An empty slot scores minus infinity, so it can never be guessed."""
        objects = self.layers(torch.cat([self.category(candidates.categories), candidates.spatial], 1))
        owners = candidates.present.nonzero()[:, 0]
        return candidates.by_scene((objects * states.index_select(0, owners)).sum(1), -torch.inf)


class Gdse(nn.Module):
    def __init__(self, vocabulary: Vocabulary, sizes: GdseSizes) -> None:
        super().__init__()
        self.vocabulary, self.sizes = vocabulary, sizes
        self.dropout = nn.Dropout(sizes.image_dropout)
        self.encoder = Encoder(len(vocabulary), sizes)
        self.generator = QuestionGenerator(len(vocabulary), sizes)
        self.guesser = Guesser(sizes)
        self.answer_model: Oracle | None = None
        if sizes.answer_model_size:
            self.add_answer_model(sizes.answer_model_size)

    def add_answer_model(self, width: int) -> None:
        """Give the questioner a small, untrained network of the Oracle's shape, with weights of its own."""
        self.sizes = replace(self.sizes, answer_model_size=width)
        sizes = OracleSizes(width, 2 * width, width, 4 * width, 2 * width, self.sizes.categories)
        self.answer_model = Oracle(self.vocabulary, sizes).to(self.device)

    @property
    def device(self) -> torch.device:
        return self.encoder.join.weight.device

    def candidates(self, scenes: Sequence[Scene]) -> Candidates:
        return candidates_of(scenes, self.sizes.categories, self.device)
