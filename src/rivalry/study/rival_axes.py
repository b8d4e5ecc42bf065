"""What controlled experiment 2 steers: each rival pair on questions where it fires, and its controls there."""

from collections.abc import Mapping
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.answering.lens import direct_effect_sizes
from rivalry.answering.model import Model
from rivalry.questions.prompts import Questions
from rivalry.stats.measures import rivalry_axes, unit
from rivalry.stats.pairs import disjoint, matched_controls
from rivalry.study.rivals import LayerPairs
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey
from rivalry.workers.local import in_shards

_GRADIENTS_A_SHARD = 20
_SIDES = ["feature_a", "feature_b"]


def choose_pairs(setup: Setup, survey: Survey, layer: int, seed: int) -> pd.DataFrame:
    """The strongest rivals with no feature in common. Each has a "matched" row, with its two sides' stand-ins."""
    found = LayerPairs(survey, layer, seed)
    rivals = disjoint(found.rivals, setup.settings.pairs).drop(columns="split")
    matched = matched_controls(rivals, found.correlations)
    if matched.empty:
        return pd.DataFrame(columns=["kind"])
    parts = {"rival": rivals.loc[matched.index], "matched": matched}
    described = (found.described(part).assign(kind=kind, pair=range(len(part))) for kind, part in parts.items())
    pairs, decoder = pd.concat(described, ignore_index=True), setup.sae(layer, seed).decoder
    first, second = pairs[_SIDES].to_numpy().T
    return pairs.assign(
        decoder_cosine=(unit(decoder[first]) * unit(decoder[second])).sum(axis=1),
        firing_rate=np.sqrt(pairs["rate_a"] * pairs["rate_b"]),
        direct_effect=setup.workers.call(direct_effect_sizes, rivalry_axes(decoder, first, second)),
    )


def pushes(setup: Setup, survey: Survey, layer: int, seed: int, pairs: pd.DataFrame, count: int) -> pd.DataFrame:
    """Unit axes for up to `count` reporting questions a pair: sae_seed, pair, row, sign, kind, axis.

    The rival axis leads from the pair's more active side to the other, which is feature_a where `sign` is 1. The
    matched one starts from that same active feature, so the two differ only in whether they lead to its rival.
    """
    decoder, rows = setup.sae(layer, seed).decoder, np.flatnonzero(~survey.choosing)
    features, records = survey.seeds[seed][layer].features[rows].tocsc(), []
    rivals, stand_ins = (pairs.loc[pairs["kind"] == kind, _SIDES].to_numpy() for kind in ("rival", "matched"))
    random = unit(setup.random("directions", seed).standard_normal((len(rivals), decoder.shape[1])))
    for pair, sides in enumerate(rivals):
        activations = features[:, sides].toarray()
        for place in np.flatnonzero(activations.max(axis=1) > 0)[:count]:
            active = activations[place].argmax()
            targets = np.array([sides[1 - active], stand_ins[pair, 1 - active]])
            axes = [*rivalry_axes(decoder, targets, sides[[active, active]]), random[pair]]
            cell = (seed, pair, rows[place], 1 if active else -1)
            records += [(*cell, *each) for each in zip(("rival", "matched", "random"), axes, strict=True)]
    return pd.DataFrame(records, columns=["sae_seed", "pair", "row", "sign", "kind", "axis"])


def positive_controls(setup: Setup, survey: Survey, layer: int, pushed: pd.DataFrame) -> pd.DataFrame:
    """The same for the first questions of `pushed`, along an axis that is known to matter there.

    It leads from the active feature that most favours the likeliest next token to the one that most favours the second.
    """
    rows = np.unique(pushed["row"])[: setup.settings.steered_questions]
    shards = in_shards(survey.fields(rows), _GRADIENTS_A_SHARD)
    with progress.bar("Finding positive controls", len(rows)) as advance:
        found = setup.workers.map((partial(_gradients, questions=shard, layer=layer) for shard in shards), advance)
        gradients = dict(zip(rows, chain(*found), strict=True))
    cells = pushed[pushed["row"].isin(rows)].drop_duplicates(["sae_seed", "row"])
    return pd.concat(
        some.assign(kind="positive", axis=_opposed_axes(setup, survey, layer, seed, some["row"], gradients))
        for seed, some in cells.groupby("sae_seed")
    )


def _opposed_axes(
    setup: Setup, survey: Survey, layer: int, seed: int, rows: pd.Series, gradients: Mapping[int, np.ndarray]
) -> list[np.ndarray]:
    decoder, axes = setup.sae(layer, seed).decoder, []
    for row in rows:
        active = survey.seeds[seed][layer].features[[row]]
        directions = unit(decoder[active.indices])
        estimates = active.data * (directions @ gradients[row])
        axes.append(unit(directions[estimates.argmin()] - directions[estimates.argmax()]))
    return axes


def _gradients(model: Model, questions: Questions, layer: int, advance: progress.Advance) -> list[np.ndarray]:
    """Of the likeliest next token's lead over the second, at each prompt's last token."""
    tokens, found = model.next_token_probabilities(questions).topk(2).indices.tolist(), []
    for prompt, (first, second) in zip(model.tokenize(questions), tokens, strict=True):
        found.append(model.attribute(prompt, ([first], [second]), [layer]).gradients[layer][-1])
        advance(1)
    return found
