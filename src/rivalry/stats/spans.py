"""How well what was flagged matches what people marked."""

from collections.abc import Sequence

import numpy as np

Spans = Sequence[tuple[int, int]]


def span_overlap(flagged: Sequence[Spans], marked: Sequence[Spans]) -> np.ndarray:
    """[texts, 3]: the characters that are in both, that are flagged, and that are marked."""
    counts = np.zeros((len(flagged), 3))
    for row, sides in enumerate(zip(flagged, marked, strict=True)):
        ours, theirs = ({place for start, end in spans for place in range(start, end)} for spans in sides)
        counts[row] = len(ours & theirs), len(ours), len(theirs)
    return counts


def f1(counts: np.ndarray) -> np.ndarray:
    """From [..., 3]: how many are in both, flagged, and marked."""
    return 2 * counts[..., 0] / np.maximum(counts[..., 1] + counts[..., 2], 1)


def best_threshold(scores: np.ndarray, marked: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The score from which to flag, for the highest F1."""
    from sklearn.metrics import precision_recall_curve

    precision, recall, thresholds = precision_recall_curve(marked, scores, sample_weight=weights)
    return float(thresholds[np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1])])
