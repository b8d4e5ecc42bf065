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
from rivalry.detector.short.evidence import Evidence
from rivalry.detector.short.signals import token_statistics
from rivalry.progress import Advance, silent
from rivalry.stats.measures import unit
from rivalry.stats.ranking import auroc

FOLDS = 4
_COMPONENTS = 256
_PROJECTED = 4096
_SITES = 10
_LANDMARKS = 8192
_KERNEL_BYTES = 2**28
_ROWS_AT_ONCE = 1024
_SHARPNESS = 2.5
_PENALTY = 0.02
_STATISTICS_SCALE = 0.03
_UNFAMILIAR_SHARE = 0.01

Texts = list[str] | np.ndarray


@dataclass(frozen=True)
class Prediction:
    """For each answer, the probability that it is right, and whether its question is unlike the fitted ones."""

    probabilities: np.ndarray
    unfamiliar: np.ndarray

    @property
    def promised_scores(self) -> np.ndarray:
        """What the threshold for answering applies to. Nothing is promised on unfamiliar questions."""
        return np.where(self.unfamiliar, 0.0, self.probabilities)


class Predictor:
    """`arrays` are as they are stored."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays
        self._widened = {
            name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in arrays.items()
        }

    # Sums depend on how threads share them, and a cluster's workers must give the scores of one process.
    @ThreadpoolController().wrap(limits=1, user_api="blas")
    def predict(self, evidence: Evidence, questions: Texts) -> Prediction:
        """A prediction for each answer of `evidence`."""
        arrays = self._widened
        topics, squares, points = _embed(evidence, arrays)
        probe, nearest = np.empty((2, len(points)), np.float32)
        for rows in _blocks(len(points)):
            probe[rows] = _kernel(points[rows], arrays["landmarks"]) @ arrays["landmark_weights"]
            nearest[rows] = _distances(topics[rows], squares[rows], arrays["topics"]).min(axis=1)
        signals = np.column_stack([probe, token_statistics(evidence.table, questions)])
        return Prediction(expit(signals @ arrays["weights"] + arrays["bias"]), nearest > arrays["farthest"])


def fit_predictor(
    evidence: Evidence, questions: Texts, right: np.ndarray, subjects: np.ndarray, advance: Advance = silent
) -> tuple[Predictor, np.ndarray]:
    """The predictor, and its probabilities for these questions as if unseen. Their order must be random."""
    arrays = _choose_sites(evidence, right, advance)
    topics, squares, points = _embed(evidence, arrays)
    arrays["topics"] = topics[:_LANDMARKS].astype(np.float16)
    arrays["farthest"] = _farthest_familiar(topics, squares, subjects)
    # The fit holds the kernel of every answer with every landmark. It may take as much memory as the states do.
    count = min(max(_KERNEL_BYTES, evidence.all_directions.nbytes) // (4 * len(right)), _LANDMARKS)
    arrays["landmarks"] = points[:count].astype(np.float16)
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


def _blocks(count: int, start: int = 0) -> list[slice]:
    return [slice(first, first + _ROWS_AT_ONCE) for first in range(start, count, _ROWS_AT_ONCE)]


def _projected_rows(count: int) -> int:
    return min(_PROJECTED, count * 3 // 4)


def _choose_sites(evidence: Evidence, right: np.ndarray, advance: Advance) -> dict[str, np.ndarray]:
    """Projections for the site that tells a question's topic, and then for those that tell most about its answer."""
    from sklearn.utils.extmath import randomized_svd

    projected, layers = evidence.rows(slice(_projected_rows(len(right)))), len(evidence.sites) // len(PLACES)
    found, skill = {}, {}
    for site in evidence.sites:
        states = projected.directions(*site).astype(np.float32)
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
    parts = []
    for site, mean, spread, axes in zip(*(arrays[name] for name in ("sites", "means", "spreads", "axes")), strict=True):
        scaled = (evidence.directions(*site) - mean) / spread
        parts.append(scaled @ axes.astype(np.float32, copy=False))
        if len(parts) == 1:
            squares = np.square(scaled).sum(axis=1)
    return parts[0], squares, unit(np.hstack([unit(part) for part in parts[1:]]))


def _farthest_familiar(topics: np.ndarray, squares: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """The distance within which nearly every question has a known one of another subject."""
    nearest = []
    # The projection fits its own rows too well, so it was made without the last ones, which set this limit.
    for rows in _blocks(len(topics), _projected_rows(len(topics))):
        distances = _distances(topics[rows], squares[rows], topics[:_LANDMARKS])
        distances[subjects[rows, None] == subjects[:_LANDMARKS]] = np.inf
        nearest.append(distances.min(axis=1))
    return np.quantile(np.concatenate(nearest), [1 - _UNFAMILIAR_SHARE])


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
    count, root = len(landmarks), _kernel_root(landmarks)
    inputs = np.empty((len(points), count + statistics.shape[1]), np.float32)
    features = inputs[:, :count]
    for rows in _blocks(len(points)):
        features[rows] = solve_triangular(root, _kernel(points[rows], landmarks).T, lower=True, check_finite=False).T
    centre = features.mean(axis=0)
    features -= centre
    inputs[:, count:] = _STATISTICS_SCALE * (statistics - statistics.mean(axis=0)) / _spread(statistics)

    def weights_from(used: np.ndarray) -> np.ndarray:
        fitted = _logistic(1 / _PENALTY).fit(inputs, right, sample_weight=used)  # choosing the rows would copy them
        return fitted.coef_[0, :count].astype(np.float32)

    unseen = np.zeros(len(right))
    for fold in range(FOLDS):
        out = subjects % FOLDS == fold
        if 0 < right[~out].sum() < (~out).sum():
            unseen[out] = (features @ weights_from(~out))[out]
        advance(1)
    weights = weights_from(np.ones(len(right)))
    return solve_triangular(root.T, weights), unseen + centre @ weights


def _kernel_root(landmarks: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the landmarks' kernel, worked out in place."""
    kernel = np.empty((len(landmarks), len(landmarks)), np.float32)
    for rows in _blocks(len(landmarks)):
        kernel[rows] = _kernel(landmarks[rows], landmarks)
    kernel[np.diag_indices_from(kernel)] += 0.01  # far above rounding error, even where landmarks coincide
    return cholesky(kernel.T, lower=True, overwrite_a=True)
