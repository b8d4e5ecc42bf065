"""Are the loser's features more active than a bystander's?"""

import numpy as np
import pandas as pd
from scipy import sparse

from rivalry.results.named import Choice
from rivalry.stats.measures import unit
from rivalry.stats.shared_answers import difference
from rivalry.store.stages import Stage
from rivalry.study.named.effects import answers_of
from rivalry.study.named.features import answer_features
from rivalry.study.named.plan import Plan


def more_active(chosen: pd.DataFrame, features: sparse.csr_array, contests: pd.DataFrame) -> np.ndarray:
    """[2, contests]: whether the loser's features are the more active, and whether the bystander's are.

    An answer's activity is the weighted sum of its features' activations. The winner's features are left out of both,
    or a loser would gain merely by being like the winner.
    """
    used, columns = np.unique(chosen["feature"], return_inverse=True)
    names = pd.Index(chosen["answer"].unique())
    weights = np.zeros((len(names) + 1, len(used)))  # the last row is that of an answer with no features
    weights[names.get_indexer(chosen["answer"]), columns] = chosen["weight"]
    activations = features[contests["row"].to_numpy()][:, used].toarray()
    free = weights[names.get_indexer(contests["winner"])] == 0
    loser, bystander = (
        (unit(weights[names.get_indexer(contests[role])] * free) * activations).sum(axis=1)
        for role in ("loser", "bystander")
    )
    return np.array([loser > bystander, bystander > loser])


def feature_table(plan: Plan, count: int) -> pd.DataFrame:
    """layer, answer, feature, weight: in the first SAE seed, which is the one that a finished study gives back."""
    layers = plan.survey.layers
    tables = {layer: answer_features(plan.shares, layers[layer].features, count) for layer in layers}
    return pd.concat(tables, names=["layer"]).reset_index("layer").reset_index(drop=True)


def fire_by_layer(plan: Plan, contests: pd.DataFrame, choice: Choice) -> Stage:
    """The test at every layer. The array `hits` is `more_active` at the chosen one, as [2, SAE seeds, contests]."""
    rows, hits = [], {}
    for layer in plan.setup.layers:
        found = [
            more_active(answer_features(plan.shares, features, choice["features"]), features, contests)
            for features in (seed[layer].features for seed in plan.survey.seeds)
        ]
        loser, bystander = hits[layer] = np.stack(found, axis=1)
        shares = {"contests": len(contests), "loser": loser.mean(), "bystander": bystander.mean()}
        rows.append({"layer": layer, **shares, **difference(loser, bystander, answers_of(contests))})
    return Stage(tables={"named_firing": pd.DataFrame(rows)}, arrays={"hits": hits[choice["layer"]]})
