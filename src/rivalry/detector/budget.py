"""The error budget: a threshold above which few enough answers are wrong, by MAPIE's Learn Then Test."""

import warnings

import numpy as np

_SHARES_ANSWERED = np.geomspace(0.01, 1, 24)


def candidate_thresholds(scores: np.ndarray) -> np.ndarray:
    """Fixed from other questions than those that test them. They are few, since each one costs power."""
    return np.unique(np.quantile(scores, 1 - _SHARES_ANSWERED))


def one_for_each(subjects: np.ndarray) -> np.ndarray:
    """The first row of each subject. The test needs independent trials, and questions on one subject are not."""
    return np.sort(np.unique(subjects, return_index=True)[1])


def promised_threshold(
    scores: np.ndarray, right: np.ndarray, thresholds: np.ndarray, max_error: float, confidence: float
) -> float | None:
    """The lowest threshold at which, with this confidence, at most `max_error` of the answers given are wrong."""
    from mapie.risk_control import BinaryClassificationController

    # A threshold that answers nothing gets a p-value of NaN from MAPIE, which then rejects all the others too.
    thresholds = thresholds[thresholds <= scores.max()]
    if not len(thresholds):
        return None
    controller = BinaryClassificationController(
        lambda given: np.column_stack([1 - np.asarray(given), given]),
        "precision",
        float(1 - max_error),
        confidence,
        list_predict_params=thresholds,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns where no threshold is valid, which the caller reports
        valid = controller.calibrate(scores, right.astype(int)).valid_predict_params
    return float(valid.min()) if len(valid) else None


def lowest_budget(scores: np.ndarray, right: np.ndarray, thresholds: np.ndarray, confidence: float) -> float | None:
    """The smallest whole percentage that some threshold can promise."""
    budgets = (percent / 100 for percent in range(1, 100))
    return next((b for b in budgets if promised_threshold(scores, right, thresholds, b, confidence) is not None), None)


def clears(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    """Which answers are given. With no threshold, none is."""
    return scores >= (np.inf if threshold is None else threshold)


def answered(scores: np.ndarray, right: np.ndarray, threshold: float | None) -> dict[str, float | None]:
    """What a threshold does to some answers."""
    given = clears(scores, threshold)
    return {"share_answered": given.mean(), "error": 1 - right[given].mean() if given.any() else None}
