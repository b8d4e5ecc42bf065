"""The probability that a response is good, and that each of its tokens is wrong, from a few heads together.

1. Deal the fitting responses into folds, and train a head without each.
2. Calibrate on each head's scores for its own fold, which it has not seen.
3. In use, the heads' log odds are averaged.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit, log_expit

from rivalry.detector.reading.head import Batch, Head, padded
from rivalry.detector.reading.observer import Observed
from rivalry.progress import Advance, silent

FOLDS = 5
_BATCH = 16
_EPOCHS = 2
_FEWEST_STEPS, _MOST_STEPS = 30, 4000
_LEARNING_RATE, _OF_STATES = 3e-3, 1e-3
_WEIGHT_DECAY = 0.1
_BESIDE_SPANS = 0.3  # the weight of a whole response in the loss
_SYNTHETIC = (0.3, 3.0)  # the weights of a synthetic response, and of each of its few tokens, where a real one has 1
_USUAL_TOKENS = 170
_SCALED_ON = 200
_LEAST_SPREAD = 0.1


class Example(NamedTuple):
    """A labelled response. What the observer saw of it stays on the disk until it is needed."""

    observed: Callable[[], Observed]
    tokens: int
    good: bool
    wrong_tokens: np.ndarray | None
    """None for a bad response whose spans are not known."""
    weight: float
    """How much it counts in calibration: 0 for a synthetic one."""


class Prediction(NamedTuple):
    p_good: float
    p_wrong: np.ndarray
    """For each token. The worst is as likely to be wrong as the response."""


class Predictor:
    """`arrays` are as they are stored. The heads are small, and always run on the CPU in float32."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays, self._heads = arrays, []
        for fold in range(sum(name.endswith("slope_and_bias") for name in arrays)):
            with torch.device("meta"):
                head = _new_head(arrays)
            weights = {name: torch.tensor(arrays[f"{fold}.{name}"]).float() for name in head.state_dict()}
            head.load_state_dict(weights, assign=True)
            self._heads.append(head.eval())

    def predict(self, observed: Observed) -> Prediction:
        return _calibrated(*_log_odds(self._heads, observed, self.arrays), self.arrays["calibration"])


def training_steps(examples: Sequence[Example]) -> int:
    """Those of each head."""
    count = sum(each.weight > 0 for each in examples)
    return int(np.clip(_EPOCHS * math.ceil(count * (1 - 1 / FOLDS) / _BATCH), _FEWEST_STEPS, _MOST_STEPS))


def fit_predictor(
    examples: Sequence[Example], subjects: np.ndarray, seed: int, advance: Advance = silent
) -> tuple[Predictor, list[Prediction]]:
    """The predictor, and its predictions for these examples as if unseen. A subject's examples share a fold."""
    random = np.random.default_rng(seed % 2**64)
    scaled_on = random.permutation(len(examples))[:_SCALED_ON].tolist()
    arrays = _scales([examples[row].observed() for row in scaled_on])
    folds = np.unique(subjects, return_inverse=True)[1] % FOLDS
    unseen: dict[int, tuple[np.ndarray, float]] = {}
    for fold in range(FOLDS):
        with torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
            torch.default_generator.manual_seed(int(random.integers(2**63)))
            seen = [examples[row] for row in np.flatnonzero(folds != fold).tolist()]
            head = _trained(seen, arrays, training_steps(examples), random, advance)
        arrays |= {f"{fold}.{name}": weights.half().numpy() for name, weights in head.state_dict().items()}
        unseen |= {
            row: _log_odds([head], examples[row].observed(), arrays) for row in np.flatnonzero(folds == fold).tolist()
        }
    odds = [unseen[row] for row in range(len(examples))]
    arrays["calibration"] = _calibration(np.array([whole for _, whole in odds]), examples)
    return Predictor(arrays), [_calibrated(tokens, whole, arrays["calibration"]) for tokens, whole in odds]


def _new_head(arrays: dict[str, np.ndarray]) -> Head:
    return Head(len(arrays["states.mean"]), len(arrays["signals.mean"]))


def _scales(sample: list[Observed]) -> dict[str, np.ndarray]:
    scales: dict[str, np.ndarray] = {}
    for name in ("states", "signals"):
        values = np.concatenate([getattr(each, name)[:_USUAL_TOKENS] for each in sample], dtype=np.float32)
        scales |= {f"{name}.mean": values.mean(axis=0), f"{name}.spread": values.std(axis=0).clip(min=_LEAST_SPREAD)}
    return scales


def _trained(
    examples: list[Example], scales: dict[str, np.ndarray], steps: int, random: np.random.Generator, advance: Advance
) -> Head:
    head = _new_head(scales)
    others = [weights for weights in head.parameters() if weights is not head.from_states.weight]
    groups: list[dict] = [{"params": others}, {"params": [head.from_states.weight]}]
    optimiser = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [_LEARNING_RATE, _OF_STATES], steps, pct_start=0.1, anneal_strategy="linear"
    )
    response_weight = _BESIDE_SPANS if any(e.wrong_tokens is not None and not e.good for e in examples) else 1
    # Synthetic responses are short, so they would fill batches of their own, and each such step would undo real ones.
    real, synthetic = ([each for each in examples if bool(each.weight) == side] for side in (True, False))
    streams = [(shares, _batches(some, random)) for shares, some in (((1, 1), real), (_SYNTHETIC, synthetic)) if some]
    for _ in range(steps):
        optimiser.zero_grad()
        for (whole, by_token), batches in streams:
            of_responses, of_tokens = _losses(head, next(batches), scales)
            (whole * response_weight * of_responses + by_token * of_tokens).backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1)
        optimiser.step()
        schedule.step()
        advance(1)
    return head.eval()


def _batches(examples: list[Example], random: np.random.Generator) -> Iterator[list[Example]]:
    """Epoch after epoch. Responses of about one length go together, which spares padding."""
    while True:
        order = np.argsort([each.tokens for each in examples] * random.uniform(0.85, 1.15, len(examples)))
        for start in reversed(random.permutation(range(0, len(order), _BATCH))):
            yield [examples[row] for row in order[start : start + _BATCH]]


def _losses(head: Head, examples: list[Example], scales: dict[str, np.ndarray]) -> tuple[torch.Tensor, torch.Tensor]:
    batch = Batch.of([each.observed() for each in examples], scales)
    of_tokens, of_responses = head(batch)
    marked = torch.tensor([each.wrong_tokens is not None for each in examples])
    wrong = padded([np.zeros(e.tokens, bool) if e.wrong_tokens is None else e.wrong_tokens for e in examples])
    by_token = F.binary_cross_entropy_with_logits(of_tokens, wrong.float(), reduction="none")
    by_response = F.binary_cross_entropy_with_logits(of_responses, torch.tensor([1.0 - e.good for e in examples]))
    return by_response, (by_token * batch.judged * marked[:, None]).sum(1).mean() / _USUAL_TOKENS


@torch.inference_mode()
def _log_odds(heads: list[Head], observed: Observed, scales: dict[str, np.ndarray]) -> tuple[np.ndarray, float]:
    batch = Batch.of([observed], scales)
    of_tokens, of_response = (torch.cat(each).mean(0) for each in zip(*(head(batch) for head in heads), strict=True))
    return of_tokens.numpy(), float(of_response)


def _calibration(odds: np.ndarray, examples: Sequence[Example]) -> np.ndarray:
    """Platt's slope and bias. Scores that rank no better than chance give the share of good responses."""
    from sklearn.linear_model import LogisticRegression

    good, weights = np.array([each.good for each in examples]), np.array([each.weight for each in examples])
    fitted = LogisticRegression().fit(odds[:, None], ~good, weights)
    slope, bias = fitted.coef_[0, 0], fitted.intercept_[0]
    return np.array([slope, bias] if slope > 0 else [0, math.log(weights[~good].sum() / weights[good].sum())])


def _calibrated(of_tokens: np.ndarray, of_response: float, calibration: np.ndarray) -> Prediction:
    p_bad, tokens = float(expit(calibration @ [of_response, 1])), log_expit(of_tokens.astype(float))
    return Prediction(1 - p_bad, np.exp(tokens - tokens.max()) * p_bad)
