"""Words and their ids, by the rules of Shekhar et al. 2019."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache

from parlai_nrq.guesswhat.games import NO, NOT_APPLICABLE, YES, Dialogue, Game

SPECIALS = ("<padding>", "<start>", "<stop>", "<stop_dialogue>", "<unk>", "<yes>", "<no>", "<n/a>")
START, UNKNOWN = 1, 4
ANSWER_IDS = {YES: 5, NO: 6, NOT_APPLICABLE: 7}
QUESTION_MARK = len(SPECIALS)
MAX_QUESTION_TOKENS = 30
MIN_COUNT = 3

Tokens = tuple[int, ...]


@cache
def _tokenizer() -> Callable[[str], list[str]]:
    from nltk.tokenize import TweetTokenizer

    return TweetTokenizer(preserve_case=False).tokenize


@lru_cache(maxsize=1 << 19)
def tokenize(question: str) -> tuple[str, ...]:
    return tuple(_tokenizer()(question))


class Vocabulary:
    """The special tokens, "?", and then the words from the commonest to the rarest."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        # A special token typed into a question is an unknown word, not an answer.
        self._ids = {word: number for number, word in enumerate(words) if number >= QUESTION_MARK}
        self._encoded: dict[str, Tokens] = {}

    @classmethod
    def from_games(cls, games: Iterable[Game | Dialogue], min_count: int = MIN_COUNT) -> "Vocabulary":
        """The words that occur `min_count` times or more and hold at most one full stop."""
        counts = Counter(
            word for game in games for turn in game.exchanges for word in tokenize(turn.question)
        )
        reserved = (*SPECIALS, "?")
        common = (word for word, count in counts.most_common() if count >= min_count)
        return cls([*reserved, *(word for word in common if word.count(".") <= 1 and word not in reserved)])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, question: str) -> Tokens:
        """At most 30 ids. The last, and no other, is "?": so the models know where a question ends."""
        if question not in self._encoded:
            ids = [self._ids.get(word, UNKNOWN) for word in tokenize(question) if word != "?"]
            self._encoded[question] = (*ids[: MAX_QUESTION_TOKENS - 1], QUESTION_MARK)
        return self._encoded[question]

    def decode(self, tokens: Iterable[int]) -> str:
        return " ".join(self.words[token] for token in tokens)
