"""The questioner's side of a batch of games. It is given scenes and answers, and so cannot see a target."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor, nn
from torch.special import entr

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.search import Hypothesis, Request, SearchOptions, run_search
from parlai_nrq.guesswhat.games import ANSWERS, Exchange, Scene
from parlai_nrq.guesswhat.gdse import Gdse
from parlai_nrq.guesswhat.stepping import Histories, QuestionDecoder, Shortlist, representatives
from parlai_nrq.guesswhat.vectors import ImageVectors
from parlai_nrq.guesswhat.vocabulary import ANSWER_IDS, MAX_QUESTION_TOKENS, QUESTION_MARK, START, Tokens

# Two questions that differ only in these words ask the same thing.
_FILLERS = frozenset(
    ["is", "it", "this", "that", "the", "a", "an", "object", "one", "side", "on", "in", "at", "to"]
)


def question_search(method: str = "greedy", beam_size: int = 1) -> SearchOptions:
    return SearchOptions(method, beam_size, min_length=1, max_length=MAX_QUESTION_TOKENS, length_penalty=0)


@dataclass(frozen=True)
class Strategy:
    """How to play. The defaults are GDSE's."""

    search: SearchOptions = field(default_factory=question_search)
    block_answered: bool = False
    choose: Literal["likeliest", "informative"] = "likeliest"
    guess_by: Literal["state", "answers"] = "state"
    """Score the candidates against the dialogue state, or by Bayes' rule under the answer model."""
    fluency_weight: float = 0.01
    """What a nat of a question's log-probability is worth, in nats of expected information."""

    def __post_init__(self) -> None:
        # Greedy search could only dodge a blocked question by tacking a word on to it.
        if (self.block_answered or self.choose == "informative") and self.search.hypotheses < 2:
            raise NrqError(
                "--block-answered and --choose informative need questions to choose from: "
                "add --inference beam --beam-size 20"
            )

    @property
    def needs_answer_model(self) -> bool:
        return self.choose == "informative" or self.guess_by == "answers"


@dataclass(frozen=True)
class Questioner:
    model: Gdse
    images: ImageVectors
    strategy: Strategy = field(default_factory=Strategy)

    def __post_init__(self) -> None:
        if self.strategy.needs_answer_model and self.model.answer_model is None:
            raise NrqError(
                "--choose informative and --guess-by answers need a model trained with --answer-model-size"
            )

    def begin(self, scenes: Sequence[Scene], seeds: Sequence[int] | None = None) -> "Inquiry":
        """Start a game on each scene. `seeds` matter only for sampling."""
        self.model.eval()
        return Inquiry(self, scenes, seeds or range(len(scenes)))

    def guess_from(self, scenes: Sequence[Scene], dialogues: Sequence[Sequence[Exchange]]) -> list[int]:
        """The object that each finished dialogue points to."""
        inquiry = self.begin(scenes)
        for turn in range(max(map(len, dialogues))):
            games = [game for game, dialogue in enumerate(dialogues) if turn < len(dialogue)]
            inquiry.hear([dialogues[game][turn] for game in games], games)
        return inquiry.guess()


def expected_information(belief: Tensor, answers: Tensor) -> Tensor:
    """H(answer) - H(answer | target), from `belief` [B, M] and p(answer | question, object) [B, K, M, 3]."""
    weights = belief[:, None, :, None]
    return entr((weights * answers).sum(2)).sum(2) - (weights * entr(answers)).sum((2, 3))


class Inquiry:
    """Games in progress: call `ask` and `hear` in turn, then `guess`.

    Their `games` are places in the batch, for when some games have had all their questions.
    """

    @torch.inference_mode()
    def __init__(self, questioner: Questioner, scenes: Sequence[Scene], seeds: Sequence[int]) -> None:
        self._model, self._strategy = model, strategy = questioner.model, questioner.strategy
        self._scenes, self._seeds = list(scenes), list(seeds)
        self._asked: list[list[Tokens]] = [[] for _ in scenes]
        self._histories = Histories(model.encoder.reader, len(scenes))
        distinct: dict[Scene, int] = {}
        self._scene_of = self._tensor([distinct.setdefault(scene, len(distinct)) for scene in scenes])
        images = questioner.images(list(distinct)).to(model.device)
        self._image_terms = model.encoder.image_terms(images)
        self._image_gates = model.generator.writer.context_gates(model.generator.view(images))
        self._output: nn.Linear | Shortlist = model.generator.output
        plain_greedy = strategy.search.method == "greedy" and strategy.search.block_ngram <= 0
        if plain_greedy and Shortlist.pays(model.generator.output, len(scenes)):
            self._output = Shortlist(model.generator.output)
        if strategy.needs_answer_model and model.answer_model is not None:
            candidates = model.candidates(list(distinct))
            self._object_terms = candidates.by_scene(model.answer_model.object_terms(candidates), 0)
            self._present = candidates.present
            self._evidence = candidates.present[self._scene_of].float().log()

    @torch.inference_mode()
    def ask(self, games: Sequence[int] | None = None) -> list[str]:
        """Each game's next question."""
        strategy, options = self._strategy, self._strategy.search
        rows, where = self._rows(games), None
        if options.method in (
            "greedy",
            "beam",
        ):  # Games with the same scene and dialogue get the same question.
            distinct, where = representatives(
                (self._histories.nodes * len(self._scenes) + self._scene_of)[rows]
            )
            rows = rows[distinct]
        asking = rows.tolist()
        image_gates = self._image_gates[self._scene_of[rows]]
        writer, output = self._model.generator.writer, self._output
        decoder = QuestionDecoder(writer, output, self._states(rows), image_gates, options.width)
        found = run_search(decoder, [self._request(game) for game in asking], options, QUESTION_MARK, START)
        if strategy.block_answered:
            found = [self._unanswered(beam, game) for beam, game in zip(found, asking, strict=True)]
        best = self._most_informative(found, rows) if strategy.choose == "informative" else [0] * len(found)
        chosen = [(*beam[rank].tokens, QUESTION_MARK) for beam, rank in zip(found, best, strict=True)]
        token_of = output.words.tolist() if isinstance(output, Shortlist) else range(output.out_features)
        questions = [self._model.vocabulary.decode(token_of[index] for index in tokens) for tokens in chosen]
        return questions if where is None else [questions[index] for index in where.tolist()]

    @torch.inference_mode()
    def hear(self, exchanges: Sequence[Exchange], games: Sequence[int] | None = None) -> None:
        """Take in one question and its answer for each game."""
        rows = self._rows(games)
        heard = [(self._model.vocabulary.encode(turn.question), turn.answer) for turn in exchanges]
        for game, (tokens, _) in zip(rows.tolist(), heard, strict=True):
            self._asked[game].append(tokens)
        self._histories.read([(*tokens, ANSWER_IDS[answer]) for tokens, answer in heard], rows)
        if self._strategy.needs_answer_model:
            expected = self._expected_answers([[tokens] for tokens, _ in heard], rows)
            given = self._tensor([ANSWERS.index(answer) for _, answer in heard])
            self._evidence[rows] += expected[self._tensor(range(len(rows))), 0, :, given]

    @torch.inference_mode()
    def guess(self) -> list[int]:
        """The index of each game's likeliest object."""
        return self._scores(self._rows(None)).argmax(1).tolist()

    def _rows(self, games: Sequence[int] | None) -> Tensor:
        return self._tensor(range(len(self._scenes)) if games is None else games)

    def _tensor(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)

    def _states(self, rows: Tensor) -> Tensor:
        return self._model.encoder(self._histories.hidden[rows], self._image_terms[self._scene_of[rows]])

    def _scores(self, rows: Tensor) -> Tensor:
        if self._strategy.guess_by == "answers":
            return self._evidence[rows]
        candidates = self._model.candidates([self._scenes[row] for row in rows.tolist()])
        return self._model.guesser(self._states(rows), candidates)

    def _request(self, game: int) -> Request:
        asked = self._asked[game]
        blocked = [(START, *tokens) for tokens in asked] if self._strategy.block_answered else []
        return Request((), blocked=blocked, seed=hash((self._seeds[game], len(asked))))

    def _unanswered(self, beam: list[Hypothesis], game: int) -> list[Hypothesis]:
        """The search has ruled out the same words; this rules out rewordings, unless nothing else is left."""
        words = self._model.vocabulary.words

        def gist(tokens: Tokens) -> frozenset[int]:
            return frozenset(token for token in tokens if words[token] not in _FILLERS)

        answered = {frozenset(), *(gist(tokens[:-1]) for tokens in self._asked[game])}
        return [hypothesis for hypothesis in beam if gist(hypothesis.tokens) not in answered] or beam

    def _most_informative(self, beams: list[list[Hypothesis]], rows: Tensor) -> list[int]:
        width = min(self._strategy.search.hypotheses, max(map(len, beams)))
        filled = [(beam + beam[:1] * width)[:width] for beam in beams]  # A copy of the best never beats it.
        questions = [[(*hypothesis.tokens, QUESTION_MARK) for hypothesis in beam] for beam in filled]
        belief = self._scores(rows).softmax(1)
        answers = self._expected_answers(questions, rows)[:, :, : belief.size(1)].exp()
        fluency = belief.new_tensor([[hypothesis.score for hypothesis in beam] for beam in filled])
        worth = expected_information(belief, answers) + self._strategy.fluency_weight * fluency
        return [
            rank if rank < len(beam) else 0
            for rank, beam in zip(worth.argmax(1).tolist(), beams, strict=True)
        ]

    def _expected_answers(self, questions: list[list[Tokens]], rows: Tensor) -> Tensor:
        """log p(answer | question, object) [B, K, M, 3] by the questioner's own model; 0 in empty slots."""
        answer_model, scenes = self._model.answer_model, self._scene_of[rows]
        assert answer_model is not None
        terms = answer_model.question_terms([tokens for row in questions for tokens in row])
        terms = terms.unflatten(0, (len(rows), -1))
        games, slots = self._present[scenes].nonzero().unbind(1)
        objects = self._object_terms[scenes[games], slots]
        table = terms.new_zeros(*terms.shape[:2], self._present.size(1), len(ANSWERS))
        for rank in range(terms.size(1)):  # One question at a time bounds the memory.
            table[games, rank, slots] = answer_model.rest(terms[games, rank] + objects).log_softmax(1)
        return table
