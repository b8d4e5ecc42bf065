"""What the features of rival pairs mean, as far as the tokens that they promote can tell."""

import numpy as np
import pandas as pd

from rivalry.answering.steering import opening_tokens, promoted_tokens
from rivalry.store.stages import Stage, skipped
from rivalry.study.setup import Setup


def label_features(setup: Setup, answers: pd.DataFrame, pair_tables: list[pd.DataFrame]) -> Stage:
    if not pair_tables:
        return skipped("there are no pairs")
    texts = {
        *answers["answer"],
        *(text for name in ("sampled_answers", "gold") for own in answers[name] for text in own),
    }
    openings = setup.workers.call(opening_tokens, texts)
    parts = []
    for layer, pairs in pd.concat(pair_tables).groupby("layer"):
        features = np.unique(pairs[["feature_a", "feature_b"]])
        tokens = setup.workers.call(promoted_tokens, setup.dictionary(layer).decoder[features], openings)
        page = setup.saes.neuronpedia_page(layer)
        links = [page and f"{page}/{feature}" for feature in features]
        parts.append(pd.DataFrame({"layer": layer, "feature": features, "promotes": tokens, "neuronpedia": links}))
    return Stage(tables={"features": pd.concat(parts, ignore_index=True)})
