"""The strongest rival pairs of each layer's whole dictionary, chosen on one part and checked on the other."""

import pandas as pd

from rivalry.results.summary import Pairs, Skipped
from rivalry.stats.groups import pool_rare
from rivalry.stats.pairs import Correlations, describe_pairs, is_split
from rivalry.store.stages import Stage
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, skipped

_FEWEST_IN_A_GROUP = 20
_CANDIDATES = 20_000
LISTED = 100
FEWEST_IN_A_PART = 10


def too_few(survey: Survey) -> Stage[Skipped] | None:
    """Why no pairs can be chosen and checked, if that is so."""
    if min(survey.choosing.sum(), (~survey.choosing).sum()) < FEWEST_IN_A_PART:
        return skipped(f"the choosing and the reporting part each need {FEWEST_IN_A_PART} questions")
    return None


class LayerPairs:
    """The pairs of one SAE, on the choosing part."""

    def __init__(self, survey: Survey, layer: int, seed: int = 0) -> None:
        self._layer, self._features, self._choosing = layer, survey.seeds[seed][layer].features, survey.choosing
        # In a tiny group, any two rare features that fire on different rows would look like strong rivals.
        self._groups = pool_rare(survey.groups, _FEWEST_IN_A_GROUP)
        chosen = self._features[self._choosing]
        self.correlations = Correlations(chosen, self._groups[self._choosing], survey.device)
        found = self.correlations.most_negative(_CANDIDATES)
        self.negative = found.assign(split=is_split(chosen, found))
        """Strongest first."""
        self.rivals = self.negative[~self.negative["split"]]

    def described(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """The pairs with their firing rates, and whether each holds on the reporting part."""
        table = describe_pairs(pairs, self._features, self._groups, self._choosing)
        table.insert(0, "layer", self._layer)
        return table


def strongest_pairs(setup: Setup, survey: Survey) -> Stage[Pairs | Skipped]:
    """Each layer's 100 strongest rivals, and the split features among its 100 most negative pairs."""
    if stage := too_few(survey):
        return stage
    parts = []
    for pairs in (LayerPairs(survey, layer) for layer in survey.layers):
        if len(listed := pairs.negative.index[:LISTED].union(pairs.rivals.index[:LISTED])):
            parts.append(pairs.described(pairs.negative.loc[listed]))
    if not parts:
        return skipped("no two features are negatively correlated", too_small=False)
    table = pd.concat(parts, ignore_index=True)
    rivals = table[~table["split"]]
    values: Pairs = {
        "listed": len(rivals),
        "holding": rivals["holds"].sum(),
        "never_together": (rivals["rate_together"] == 0).sum(),
        "split": table["split"].sum(),
    }
    return Stage(values, {"pairs": table})
