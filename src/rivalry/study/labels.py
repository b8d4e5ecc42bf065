"""What the features of rival pairs mean, as far as the tokens that they promote can tell."""

import numpy as np
import pandas as pd

from rivalry.answering.lens import opening_tokens, promoted_tokens
from rivalry.stats.measures import unit
from rivalry.store.stages import Stage
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey


def paired_features(tables: dict[str, pd.DataFrame]) -> dict[int, list[int]]:
    """For each layer, the features of its listed and its steered pairs."""
    found = [tables[name] for name in ("pairs", "steered_pairs") if name in tables]
    by_layer = pd.concat(found).groupby("layer") if found else ()
    return {int(layer): np.unique(pairs[["feature_a", "feature_b"]]).tolist() for layer, pairs in by_layer}


def label_features(setup: Setup, survey: Survey, features: dict[int, list[int]]) -> Stage:
    """A row for each of the `features`."""
    if not features:
        return Stage()
    table = survey.table
    texts = {*table["answer"], *(text for name in ("sampled_answers", "gold") for cell in table[name] for text in cell)}
    openings = setup.workers.call(opening_tokens, texts)
    parts = []
    for layer, numbers in features.items():
        rows, page = setup.sae(layer).decoder[numbers], setup.saes.neuronpedia_page(layer)
        columns = {
            "layer": layer,
            "feature": numbers,
            "promotes": setup.workers.call(promoted_tokens, unit(rows), openings),
            "neuronpedia": [page and f"{page}/{number}" for number in numbers],
            "decoder_norm": np.linalg.norm(rows, axis=1),
        }
        parts.append(pd.DataFrame(columns))
    return Stage(tables={"features": pd.concat(parts, ignore_index=True)})
