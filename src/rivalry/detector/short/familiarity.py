"""Whether a question is on a topic that the detector was fitted on.

Late in the model, the states around an answer hold what was asked, and little of how it was put. A question is
unfamiliar where those states resemble no fitted question's. So is one in another script, which a model may not read
at all, and answer with any familiar word.
"""

from collections.abc import Sequence

import numpy as np

from rivalry.detector.short.evidence import Evidence
from rivalry.detector.short.signals import Texts
from rivalry.detector.short.states import Arrays, blocks, joined, scaling_at

_PLACES = ("prompt end", "answer start", "answer end")
_DEPTH = 0.8
_COMPONENTS = 256
_PROJECTED = 4096
_KNOWN = 8192
_UNFAMILIAR_SHARE = 0.005


def fit_familiarity(evidence: Evidence, questions: Texts, subjects: np.ndarray, depths: Sequence[float]) -> Arrays:
    """The answers' order must be random."""
    from sklearn.utils.extmath import randomized_svd

    count = min(_PROJECTED, len(evidence) * 3 // 4)
    arrays = scaling_at(evidence.rows(slice(count)), _PLACES, [_DEPTH], depths)
    states = joined(evidence.rows(slice(count)), arrays)
    axes = randomized_svd(states, min(_COMPONENTS, *states.shape), n_iter=1, random_state=0)[2]
    arrays["axes"] = np.ascontiguousarray(axes.T, np.float16)
    arrays["letters"] = np.array(sorted({letter for text in questions for letter in _letters(text)}), dtype=int)
    topics = _topics(evidence, arrays)
    arrays["known"] = topics[:_KNOWN].astype(np.float16)
    nearest = []
    # The projection fits its own rows too well, so it was made without the last ones, which set the limit.
    for rows in blocks(len(topics), count):
        likeness = topics[rows] @ topics[:_KNOWN].T
        likeness[subjects[rows, None] == subjects[:_KNOWN]] = -1
        nearest.append(likeness.max(axis=1))
    return arrays | {"least_likeness": np.quantile(np.concatenate(nearest), [_UNFAMILIAR_SHARE])}


def is_unfamiliar(evidence: Evidence, questions: Texts, arrays: Arrays) -> np.ndarray:
    """For each answer."""
    topics = _topics(evidence, arrays)
    nearest = [(topics[rows] @ arrays["known"].T).max(axis=1) for rows in blocks(len(topics))]
    known = set(arrays["letters"].tolist())
    foreign = [2 * sum(each not in known for each in letters) > len(letters) for letters in map(_letters, questions)]
    return (np.concatenate(nearest) < arrays["least_likeness"]) | foreign


def is_unfamiliar_in_format_1(evidence: Evidence, arrays: Arrays) -> np.ndarray:
    """It measures distance at one site, the mean of the question's own tokens."""
    scaled = (evidence.directions(*arrays["sites"][0]) - arrays["means"][0]) / arrays["spreads"][0]
    topics, known = scaled @ arrays["axes"][0], arrays["topics"]
    nearest = [(np.square(known).sum(axis=1) - 2 * topics[rows] @ known.T).min(axis=1) for rows in blocks(len(topics))]
    return np.square(scaled).sum(axis=1) + np.concatenate(nearest) > arrays["farthest"]


def _letters(text: str) -> list[int]:
    return [ord(each) for each in text.casefold() if each.isalpha()]


def _topics(evidence: Evidence, arrays: Arrays) -> np.ndarray:
    """What the projection leaves out shortens a vector, so a new topic, which lies mostly there, resembles nothing."""
    axes = arrays["axes"].astype(np.float32, copy=False)
    return np.concatenate([joined(evidence.rows(rows), arrays) @ axes for rows in blocks(len(evidence))])
