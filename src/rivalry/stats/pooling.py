"""One effect from several SAE seeds that were measured on the same questions.

Resampling the questions once for all seeds gives the error that they share. That margin and the seeds' own add in
squares (Banerjee 1961).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from rivalry.stats import bootstrap
from rivalry.stats.bootstrap import Estimate
from rivalry.stats.seeds import seed_margins

Statistic = Callable[[np.ndarray], np.ndarray]
"""From weights [draws, questions] to each seed's figure [seeds, draws]. The first draw is the sample itself."""

OTHER_GROUPS = "(other groups)"
_MOST_GROUPS = 20
_FEWEST_IN_A_GROUP = 10
_GROUP_COLUMNS = ["group", "scope", "questions", "effect", "low", "high", "p_value"]


class Scale(NamedTuple):
    """A statistic's value where there is no effect, and its range, which a widened interval must not leave."""

    null: float
    lowest: float
    highest: float


UNBOUNDED, SIZE = Scale(0, -np.inf, np.inf), Scale(0, 0, np.inf)
SHARE, SHARE_DIFFERENCE, AUROC = Scale(0, 0, 1), Scale(0, -1, 1), Scale(0.5, 0, 1)


@dataclass(frozen=True)
class Pooled:
    """An effect's mean over seeds, and how far it depends on any one seed or group."""

    estimate: Estimate
    by_seed: list[float]
    by_group: pd.DataFrame
    """An estimate for each `group` and `scope`: on its questions "alone", and "without" them."""
    rests_on: str | None
    """The group without which a significant effect is lost."""


def pool(
    statistic: Statistic,
    groups: np.ndarray,
    random: np.random.Generator,
    scale: Scale = UNBOUNDED,
    picked_from: Sequence[float] = (),
) -> Pooled:
    """The effect over seeds, by group, and with each group left out. `groups` names each question's."""
    weights = sample_and_resamples(len(groups), random)
    figures = statistic(weights)
    estimate = over_seeds(figures, scale, picked_from)
    table = by_group(groups, lambda kept: over_seeds(statistic(weights * kept), scale, picked_from))
    return Pooled(estimate, figures[:, 0].tolist(), table, resting_group(estimate, table, scale.null))


def crossed_mean_of(values: np.ndarray, random: np.random.Generator) -> Statistic:
    """The statistic for the mean of values [seeds, pairs, questions], where NaN marks what was not measured.

    It resamples the pairs too: either alone would understate the error.
    """
    pairs = sample_and_resamples(values.shape[1], random)
    filled, measured = np.nan_to_num(values).astype(np.float32), (~np.isnan(values)).astype(np.float32)

    def statistic(weights: np.ndarray) -> np.ndarray:
        totals, counts = (((weights @ each.mT) * pairs).sum(axis=2, dtype=float) for each in (filled, measured))
        with np.errstate(invalid="ignore"):
            return totals / counts

    return statistic


def sample_and_resamples(rows: int, random: np.random.Generator) -> np.ndarray:
    """Weights [1 + draws, rows]: all ones, and then each resample's."""
    return np.vstack([np.ones(rows, np.float32), bootstrap.resamples(rows, random)])


def over_seeds(figures: np.ndarray, scale: Scale = UNBOUNDED, picked_from: Sequence[float] = ()) -> Estimate:
    """The mean of [seeds, 1 + draws]: each seed's figure, then its value on resamples that all seeds share.

    A seed without a figure is left out. With one seed, this is the plain percentile bootstrap.
    Where the figures' layer was picked as the best of several, `picked_from` has each one's `seed_variance`.
    """
    figures = figures[~np.isnan(figures[:, 0])]
    if not len(figures):
        return bootstrap.estimate(np.nan, np.empty(0))
    draws = figures[:, 1:].mean(axis=0)
    draws = np.sort(draws[~np.isnan(draws)])
    places = np.linspace(-1, 1, len(draws) + 2)[1:-1]
    if (margins := seed_margins(figures, abs(places), picked_from)).any():
        middle = np.median(draws)
        draws = middle + np.sign(places) * np.hypot(draws - middle, margins)
    return bootstrap.estimate(figures[:, 0].mean(), draws.clip(scale.lowest, scale.highest), scale.null)


def by_group(groups: np.ndarray, estimate: Callable[[np.ndarray], Estimate]) -> pd.DataFrame:
    """The `estimate` of a mask of questions, on each group alone and without it. Small groups count as one."""
    names = pd.Series(list(groups), dtype=object)
    sizes = names.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    shown = sizes.index[sizes >= _FEWEST_IN_A_GROUP][:_MOST_GROUPS]
    members = {name: (names == name).to_numpy() for name in shown} | {OTHER_GROUPS: ~names.isin(shown).to_numpy()}
    rows = [
        {"group": name, "scope": scope, "questions": kept.sum(), **estimate(kept)}
        for name, inside in members.items()
        if inside.any() and not inside.all()
        for scope, kept in (("alone", inside), ("without", ~inside))
    ]
    return pd.DataFrame(rows, columns=_GROUP_COLUMNS)


def resting_group(estimate: Estimate, table: pd.DataFrame, null: float = 0.0) -> str | None:
    """The group without which an interval that is clear of `null` no longer is. Of several, the one that carries most.

    Any group's loss widens an interval. So it must also hold a third of the effect, or most of the questions.
    """
    if table.empty or not (estimate["low"] > null or estimate["high"] < null):
        return None
    alone, without = (table[table["scope"] == scope].set_index("group") for scope in ("alone", "without"))
    effect = estimate["effect"] - null
    left, still_clear = (
        (without["effect"] - null) / effect,
        (without["low" if effect > 0 else "high"] - null) / effect > 0,
    )
    carries = (left <= 2 / 3) | (alone["questions"] > without["questions"])
    lost = left[carries & ~still_clear].drop(OTHER_GROUPS, errors="ignore").fillna(0)
    return None if lost.empty else str(lost.idxmin())
