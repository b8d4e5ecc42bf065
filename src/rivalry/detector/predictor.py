"""The probability that an answer is right, from the states and token statistics of the pass that gave it.

1. A site is a place in the text at a layer. Reduce each to its principal components, and keep the sites
   whose linear probes do best.
2. Fit a kernel probe on those together: an answer is judged by the fitted answers whose states resemble its own.
3. Weigh that probe against the token statistics, using its scores on questions that it had not seen.
   This step calibrates, and it discounts a probe that has only learned noise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import expit
from threadpoolctl import ThreadpoolController

from rivalry.answering.tracing import PLACES
from rivalry.detector.evidence import Evidence
from rivalry.detector.signals import token_statistics
from rivalry.progress import Advance, silent
from rivalry.stats.measures import unit
from rivalry.stats.ranking import auroc

FOLDS = 4
_COMPONENTS = 256
_PROJECTED = 4096
_SITES = 10
_LANDMARKS = 8192
_SHARPNESS = 2.5
_PENALTY = 0.02
_STATISTICS_SCALE = 0.03
_UNFAMILIAR_SHARE = 0.01

Texts = list[str] | np.ndarray


@dataclass(frozen=True)
class Prediction:
    probabilities: np.ndarray
    unfamiliar: np.ndarray

    @property
    def promised_scores(self) -> np.ndarray:
        """What the threshold for answering applies to. Nothing is promised on unfamiliar questions."""
        return np.where(self.unfamiliar, 0.0, self.probabilities)


class Predictor:
    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays
        self._own = {
            name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in arrays.items()
        }

    # Sums depend on how threads share them, and a cluster's workers must give the scores of one process.
    @ThreadpoolController().wrap(limits=1, user_api="blas")
    def predict(self, evidence: Evidence, questions: Texts) -> Prediction:
        own = self._own
        topics, squares, points = _embed(evidence, own)
        probe = _kernel(points, own["landmarks"]) @ own["landmark_weights"]
        signals = np.column_stack([probe, token_statistics(evidence.table, questions)])
        unfamiliar = _distances(topics, squares, own["topics"]).min(axis=1) > own["farthest"]
        return Prediction(expit(signals @ own["weights"] + own["bias"]), unfamiliar)


def fit_predictor(
    evidence: Evidence, questions: Texts, right: np.ndarray, subjects: np.ndarray, advance: Advance = silent
) -> tuple[Predictor, np.ndarray]:
    """The predictor, and its probabilities for these questions as if unseen. Their order must be random."""
    arrays = _choose_sites(evidence, right, advance)
    topics, squares, points = _embed(evidence, arrays)
    arrays |= {"topics": topics[:_LANDMARKS].astype(np.float16), "landmarks": points[:_LANDMARKS].astype(np.float16)}
    # The projection fits its own rows too well, so it was made without the last ones, which set this limit.
    spare = slice(_projected_rows(len(right)), None)
    distances = _distances(topics[spare], squares[spare], topics[:_LANDMARKS])
    distances[subjects[spare, None] == subjects[:_LANDMARKS]] = np.inf
    arrays["farthest"] = np.quantile(distances.min(axis=1), [1 - _UNFAMILIAR_SHARE])
    statistics = token_statistics(evidence.table, questions)
    landmarks = arrays["landmarks"].astype(np.float32)
    arrays["landmark_weights"], probe = _fit_probe(points, landmarks, statistics, right, subjects, advance)
    signals = np.column_stack([probe, statistics])
    arrays["weights"], arrays["bias"] = weigh(signals, right)
    return Predictor(arrays), expit(signals @ arrays["weights"] + arrays["bias"])


def weigh(signals: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and bias of a logistic regression, for the signals as they are."""
    mean, spread = signals.mean(axis=0), _spread(signals)
    fitted = _logistic(0.3).fit((signals - mean) / spread, right)
    weights = fitted.coef_[0] / spread
    return weights, fitted.intercept_ - mean @ weights


def _logistic(inverse_penalty: float) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=inverse_penalty, max_iter=2000, tol=1e-5)


def _spread(matrix: np.ndarray) -> np.ndarray:
    spread = matrix.std(axis=0)
    return np.where(spread > 1e-3, spread, 1)


def _projected_rows(count: int) -> int:
    return min(_PROJECTED, count * 3 // 4)


def _choose_sites(evidence: Evidence, right: np.ndarray, advance: Advance) -> dict[str, np.ndarray]:
    """Projections for the site that tells a question's topic, and then for those that tell most about its answer."""
    from sklearn.utils.extmath import randomized_svd

    layers = evidence.directions.shape[2]
    found, skill = {}, {}
    for site in np.ndindex(len(PLACES), layers):
        states = evidence.directions[: _projected_rows(len(right)), *site].astype(np.float32)
        mean, spread = states.mean(axis=0), _spread(states)
        count = min(_COMPONENTS, len(states) // 4, states.shape[1])
        left, _, axes = randomized_svd((states - mean) / spread, count, n_iter=1, random_state=0)
        found[site] = (mean, spread, axes.T.astype(np.float16))
        # The components are orthonormal, so each row's leave-one-out prediction has a closed form.
        target = right[: len(states)] - right[: len(states)].mean()
        leverage = np.square(left).sum(axis=1)
        skill[site] = float(auroc((left @ (left.T @ target) - leverage * target) / (1.001 - leverage), target > 0))
        advance(1)
    sites = [(PLACES.index("question"), (layers - 1) // 2), *sorted(skill, key=lambda site: -skill[site])[:_SITES]]
    parts = (np.ascontiguousarray(part) for part in zip(*(found[site] for site in sites), strict=True))
    return dict(zip(("means", "spreads", "axes"), parts, strict=True)) | {"sites": np.array(sites)}


def _embed(evidence: Evidence, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each question's topic, its topic's squared length before projection, and its point for the kernel."""
    scaled = [
        (evidence.directions[:, *site] - mean) / spread
        for site, mean, spread in zip(arrays["sites"], arrays["means"], arrays["spreads"], strict=True)
    ]
    topics, *parts = (
        own @ axes.astype(np.float32, copy=False) for own, axes in zip(scaled, arrays["axes"], strict=True)
    )
    return topics, np.square(scaled[0]).sum(axis=1), unit(np.hstack([unit(part) for part in parts]))


def _distances(topics: np.ndarray, squares: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Squared, to each known topic. What the projection leaves out counts too: a new subject lies mostly there."""
    return squares[:, None] - 2 * topics @ known.T + np.square(known).sum(axis=1)


def _kernel(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    return np.exp(_SHARPNESS * (points @ landmarks.T - 1))


def _fit_probe(
    points: np.ndarray,
    landmarks: np.ndarray,
    statistics: np.ndarray,
    right: np.ndarray,
    subjects: np.ndarray,
    advance: Advance,
) -> tuple[np.ndarray, np.ndarray]:
    """Nystrom's method: each landmark's weight, and each row's score from a fit without its subject.

    The statistics are in the fit, so that the probe learns only what they lack.
    """
    count = len(landmarks)
    root = cholesky(_kernel(landmarks, landmarks).astype(np.float64) + 0.01 * np.eye(count), lower=True).astype(
        np.float32
    )
    features = solve_triangular(root, _kernel(points, landmarks).T, lower=True).T
    centre = features.mean(axis=0)
    scaled = _STATISTICS_SCALE * (statistics - statistics.mean(axis=0)) / _spread(statistics)
    inputs = np.hstack([features - centre, scaled], dtype=np.float32)
    unseen = np.zeros(len(right))
    for fold in range(FOLDS):
        out = subjects % FOLDS == fold
        if 0 < right[~out].sum() < (~out).sum():
            unseen[out] = inputs[out, :count] @ _logistic(1 / _PENALTY).fit(inputs[~out], right[~out]).coef_[0, :count]
        advance(1)
    weights = _logistic(1 / _PENALTY).fit(inputs, right).coef_[0, :count]
    return solve_triangular(root.T, weights), unseen + centre @ weights
