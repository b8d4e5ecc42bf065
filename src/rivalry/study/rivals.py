"""The strongest rival pairs of each layer's whole dictionary, chosen on one part and checked on the other."""

import numpy as np
import pandas as pd

from rivalry.results.summary import Pairs, Skipped
from rivalry.stats.groups import pool_rare
from rivalry.stats.pairs import Correlations, describe_pairs
from rivalry.store.stages import Stage
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, skipped

_FEWEST_IN_A_GROUP = 20
LISTED = 100
FEWEST_IN_A_PART = 10


def too_few(survey: Survey) -> Stage[Skipped] | None:
    """Why no pairs can be chosen and checked, if that is so."""
    if min(survey.choosing.sum(), (~survey.choosing).sum()) < FEWEST_IN_A_PART:
        return skipped(f"the choosing and the reporting part each need {FEWEST_IN_A_PART} questions")
    return None


def _groups(survey: Survey) -> np.ndarray:
    """In a tiny group, any two rare features that fire on different rows would look like strong rivals."""
    return pool_rare(survey.groups, _FEWEST_IN_A_GROUP)


def choosing_correlations(survey: Survey, layer: int) -> Correlations:
    """Between a layer's features, on the choosing part."""
    return Correlations(survey.layers[layer].features[survey.choosing], _groups(survey)[survey.choosing], survey.device)


def described(survey: Survey, layer: int, pairs: pd.DataFrame) -> pd.DataFrame:
    """The pairs with their firing rates, and whether each holds on the reporting part."""
    table = describe_pairs(pairs, survey.layers[layer].features, _groups(survey), survey.choosing)
    table.insert(0, "layer", layer)
    return table


def strongest_pairs(setup: Setup, survey: Survey) -> Stage[Pairs | Skipped]:
    """The 100 most negative pairs of each layer."""
    if stage := too_few(survey):
        return stage
    found = {layer: choosing_correlations(survey, layer).most_negative(LISTED) for layer in survey.layers}
    parts = [described(survey, layer, pairs) for layer, pairs in found.items() if len(pairs)]
    if not parts:
        return skipped("no two features are negatively correlated", too_small=False)
    table = pd.concat(parts, ignore_index=True)
    values: Pairs = {
        "listed": len(table),
        "holding": table["holds"].sum(),
        "never_together": (table["rate_together"] == 0).sum(),
    }
    return Stage(values, {"pairs": table})
