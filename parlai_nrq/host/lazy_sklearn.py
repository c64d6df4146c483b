"""What ParlAI takes from scikit-learn, imported only when called: it brings pandas and scipy.stats."""

from typing import Any


def auc(x: Any, y: Any) -> float:
    from sklearn import metrics

    return float(metrics.auc(x, y))


def murmurhash3_32(key: Any, **options: Any) -> int:
    from sklearn import utils

    return int(utils.murmurhash3_32(key, **options))


def TfidfVectorizer(**options: Any) -> Any:
    from sklearn.feature_extraction import text

    return text.TfidfVectorizer(**options)
