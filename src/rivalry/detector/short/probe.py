"""The probability that an answer is right, from the states and token statistics of the pass that gave it.

1. A site is a place in the text at a layer. Reduce each to its principal components, and keep the sites
   whose linear probes do best.
2. Fit a kernel probe on those together: an answer is judged by the fitted answers whose states resemble its own.
3. Weigh that probe against the token statistics, using its scores on questions that it had not seen.
   This step calibrates, and it discounts a probe that has only learned noise.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import expit

from rivalry.detector.short.evidence import Evidence
from rivalry.detector.short.signals import Texts, token_statistics
from rivalry.detector.short.states import FOLDS, Arrays, blocks, logistic, spread_of
from rivalry.progress import Advance, silent
from rivalry.stats.measures import unit
from rivalry.stats.ranking import auroc

PROJECTIONS = ("sites", "means", "spreads", "axes")
_COMPONENTS = 256
_PROJECTED = 4096
_SITES = 10
_LANDMARKS = 8192
_KERNEL_BYTES = 2**28
_SHARPNESS = 2.5
_PENALTY = 0.02
_STATISTICS_SCALE = 0.03


def probabilities(evidence: Evidence, questions: Texts, arrays: Arrays) -> np.ndarray:
    """For each answer of `evidence`."""
    points = _embed(evidence, arrays)
    probe = [_kernel(points[rows], arrays["landmarks"]) @ arrays["landmark_weights"] for rows in blocks(len(points))]
    signals = np.column_stack([np.concatenate(probe), token_statistics(evidence.table, questions)])
    return expit(signals @ arrays["weights"] + arrays["bias"])


def fit_probe(
    evidence: Evidence, questions: Texts, right: np.ndarray, subjects: np.ndarray, advance: Advance = silent
) -> tuple[Arrays, np.ndarray]:
    """The arrays to store, and the probabilities for these questions as if unseen. Their order must be random."""
    arrays = _choose_sites(evidence, right, advance)
    points = _embed(evidence, arrays)
    # The fit holds the kernel of every answer with every landmark. It may take as much memory as the states do.
    count = min(max(_KERNEL_BYTES, evidence.all_directions.nbytes) // (4 * len(right)), _LANDMARKS)
    arrays["landmarks"] = points[:count].astype(np.float16)
    statistics = token_statistics(evidence.table, questions)
    landmarks = arrays["landmarks"].astype(np.float32)
    arrays["landmark_weights"], probe = _fit_kernel(points, landmarks, statistics, right, subjects, advance)
    signals = np.column_stack([probe, statistics])
    arrays["weights"], arrays["bias"] = weigh(signals, right)
    return arrays, expit(signals @ arrays["weights"] + arrays["bias"])


def weigh(signals: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and bias of a logistic regression, for the signals as they are."""
    mean, spread = signals.mean(axis=0), spread_of(signals)
    fitted = logistic(1 / 0.3).fit((signals - mean) / spread, right)
    weights = fitted.coef_[0] / spread
    return weights, fitted.intercept_ - mean @ weights


def _choose_sites(evidence: Evidence, right: np.ndarray, advance: Advance) -> Arrays:
    """Projections for the sites that tell most about an answer."""
    from sklearn.utils.extmath import randomized_svd

    projected = evidence.rows(slice(min(_PROJECTED, len(right) * 3 // 4)))
    found, skill = {}, {}
    for site in evidence.sites:
        states = projected.directions(*site).astype(np.float32)
        mean, spread = states.mean(axis=0), spread_of(states)
        count = min(_COMPONENTS, len(states) // 4, states.shape[1])
        left, _, axes = randomized_svd((states - mean) / spread, count, n_iter=1, random_state=0)
        found[site] = (mean, spread, axes.T.astype(np.float16))
        # The components are orthonormal, so each row's leave-one-out prediction has a closed form.
        target = right[: len(states)] - right[: len(states)].mean()
        leverage = np.square(left).sum(axis=1)
        skill[site] = float(auroc((left @ (left.T @ target) - leverage * target) / (1.001 - leverage), target > 0))
        advance(1)
    sites = sorted(skill, key=lambda site: -skill[site])[:_SITES]
    parts = (np.ascontiguousarray(part) for part in zip(*(found[site] for site in sites), strict=True))
    return dict(zip(("means", "spreads", "axes"), parts, strict=True)) | {"sites": np.array(sites)}


def _embed(evidence: Evidence, arrays: Arrays) -> np.ndarray:
    """Each answer's point for the kernel."""
    parts = [
        unit((evidence.directions(*site) - mean) / spread @ axes.astype(np.float32, copy=False))
        for site, mean, spread, axes in zip(*(arrays[name] for name in PROJECTIONS), strict=True)
    ]
    return unit(np.hstack(parts))


def _kernel(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    return np.exp(_SHARPNESS * (points @ landmarks.T - 1))


def _fit_kernel(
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
    for rows in blocks(len(points)):
        features[rows] = solve_triangular(root, _kernel(points[rows], landmarks).T, lower=True, check_finite=False).T
    centre = features.mean(axis=0)
    features -= centre
    inputs[:, count:] = _STATISTICS_SCALE * (statistics - statistics.mean(axis=0)) / spread_of(statistics)

    def weights_from(used: np.ndarray) -> np.ndarray:
        fitted = logistic(_PENALTY).fit(inputs, right, sample_weight=used)  # choosing the rows would copy them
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
    for rows in blocks(len(landmarks)):
        kernel[rows] = _kernel(landmarks[rows], landmarks)
    kernel[np.diag_indices_from(kernel)] += 0.01  # far above rounding error, even where landmarks coincide
    return cholesky(kernel.T, lower=True, overwrite_a=True)
