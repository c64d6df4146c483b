"""The paper's metrics (section 4), gathered game by game."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from statistics import fmean, harmonic_mean

from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.games import Dialogue, Game
from parlai_nrq.guesswhat.vocabulary import QUESTION_MARK, Vocabulary, tokenize
from parlai_nrq.metrics.significance import mcnemar

Played = Game | Dialogue
Words = tuple[str, ...]
Scores = dict[str, float | None]


class TrainingText:
    """What NQ and GR are measured against: the training questions, and the words that a model could learn."""

    def __init__(self, vocabulary: Vocabulary, games: Iterable[Played]) -> None:
        self.vocabulary = vocabulary
        self.questions = {vocabulary.encode(turn.question) for game in games for turn in game.exchanges}


def has_repeat(questions: Sequence[Words]) -> bool:
    return len(set(questions)) < len(questions)


def mutual_overlap(questions: Sequence[Words]) -> float | None:
    """The mean BLEU-4 of each question against all the others; None for fewer than two questions."""
    if len(questions) < 2:
        return None
    return fmean(
        _bleu(question, frozenset([*questions[:index], *questions[index + 1 :]]))
        for index, question in enumerate(questions)
    )


@lru_cache(maxsize=1 << 16)
def _bleu(question: Words, others: frozenset[Words]) -> float:
    # Unsmoothed BLEU is 0 unless a 4-gram is shared, which is much quicker to find out.
    if all(_four_grams(question).isdisjoint(_four_grams(other)) for other in others):
        return 0.0
    from nltk.translate.bleu_score import sentence_bleu

    return 1.0 if question in others else sentence_bleu(others, question)


@lru_cache(maxsize=1 << 16)
def _four_grams(words: Words) -> frozenset[Words]:
    return frozenset(words[start : start + 4] for start in range(len(words) - 3))


def score(games: Sequence[Played], training: TrainingText | None = None) -> Scores:
    """ACC, GRQ and GR in percent, MO from 0 to 1, NQ a dialogue. What the games cannot tell is None."""
    dialogues = [[tokenize(turn.question) for turn in game.exchanges] for game in games]
    scores: Scores = {
        "games": len(games),
        "questions": _mean(map(len, dialogues)),
        "acc": _mean(100 * game.won for game in games if game.won is not None),
        "grq": _mean(100 * has_repeat(questions) for questions in dialogues),
        "mo": _mean(overlap for overlap in map(mutual_overlap, dialogues) if overlap is not None),
        "words": len({word for questions in dialogues for question in questions for word in question}),
        "nq": None,
        "nq_share": None,
        "gr": None,
    }
    if training is not None and games:
        questions = [training.vocabulary.encode(turn.question) for game in games for turn in game.exchanges]
        novel = [question not in training.questions for question in questions]
        used = {token for question in questions for token in question if token >= QUESTION_MARK}
        scores["nq"], scores["nq_share"] = sum(novel) / len(games), _mean(100 * new for new in novel)
        scores["gr"] = 100 * len(used) / (len(training.vocabulary) - QUESTION_MARK)
    return scores


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None


def harmonic_summaries(settings: Collection[Mapping[str, float | None]]) -> list[float | None]:
    """Section 6.1.2's overall figure for each setting, from 0 to 1.

    GRQ and MO are turned into 100 - GRQ and 1 - MO, each metric is divided by its best value among the
    settings, and the harmonic mean is taken. A metric that a setting lacks, or that is 0 in all, is left out.
    """
    columns = []
    for name, worst in (("acc", 0), ("grq", 100), ("mo", 1), ("nq", 0), ("gr", 0)):
        values = [abs(value - worst) for setting in settings if (value := setting.get(name)) is not None]
        if len(values) == len(settings) and any(values):
            columns.append([value / max(values) for value in values])
    return [harmonic_mean(row) for row in zip(*columns, strict=True)] if columns else [None] * len(settings)


def accuracy_p_value(first: Sequence[Played], second: Sequence[Played]) -> float:
    """McNemar's exact test of two runs on the same games, which are paired by id."""
    a, b = ({game.id: bool(game.won) for game in run if game.won is not None} for run in (first, second))
    if None in a or a.keys() != b.keys() or not len(a) == len(first) == len(second):
        raise NrqError(
            "McNemar's test needs the same games in both runs, each with an outcome and its own `id`"
        )
    return mcnemar(a.values(), [b[game_id] for game_id in a])
