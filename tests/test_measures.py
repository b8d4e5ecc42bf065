"""The paper's equations against direct NumPy."""

import itertools

import numpy as np
import pytest
import torch

import rivalry
from rivalry.stats.measures import rivalry_axes

RANDOM = np.random.default_rng(0)
ACTIVATIONS = np.maximum(RANDOM.normal(size=(40, 150)), 0)
DECODER = RANDOM.normal(size=(150, 16)) * RANDOM.uniform(0.2, 5, (150, 1))
LENGTHS = np.linalg.norm(DECODER, axis=1)


def test_response_entropy():
    shares = np.array([10, 6, 3, 1]) / 20
    words = ["a"] * 10 + ["b"] * 6 + [""] * 3 + ["b."]
    assert rivalry.response_entropy(words) == pytest.approx(-(shares * np.log(shares)).sum() / np.log(20))
    assert rivalry.response_entropy(["a"] * 20) == 0
    assert rivalry.response_entropy(list("abcdefg")) == pytest.approx(1)


def test_population_rivalry_leaves_out_constant_features():
    few = ACTIVATIONS[:, :30]
    expected = np.percentile([np.corrcoef(a, b)[0, 1] for a, b in itertools.combinations(few.T, 2)], 5)
    assert rivalry.population_rivalry(few) == pytest.approx(expected)
    assert rivalry.population_rivalry(np.column_stack([few, np.full(40, 0.1)])) == pytest.approx(expected)
    assert rivalry.population_rivalry(torch.tensor(few, requires_grad=True)) == pytest.approx(expected)


def test_prompt_rivalry_uses_the_fifty_most_active():
    activations = ACTIVATIONS[:4].copy()
    activations[1, 20:] = 0.009 / LENGTHS[20:]
    expected = []
    for row in activations * LENGTHS:
        top = [feature for feature in np.argsort(row)[-50:] if row[feature] > 0.01]
        cosines = [a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in itertools.combinations(DECODER[top], 2)]
        expected.append(np.percentile(cosines, 5))
    assert rivalry.prompt_rivalry(activations, DECODER) == pytest.approx(expected)


def test_a_prompt_with_one_feature_has_no_score():
    assert np.isnan(rivalry.prompt_rivalry(np.eye(150)[:1], DECODER)).all()


def test_rivalry_axis():
    difference = DECODER[3] / LENGTHS[3] - DECODER[7] / LENGTHS[7]
    assert rivalry_axes(DECODER, [3], [7])[0] == pytest.approx(difference / np.linalg.norm(difference))


def test_scores_and_axes_ignore_how_a_decoder_row_is_scaled():
    factors = np.geomspace(1e-3, 1e3, 150)
    rescaled = DECODER * factors[:, None]
    scores = rivalry.prompt_rivalry(ACTIVATIONS, DECODER)
    assert rivalry.prompt_rivalry(ACTIVATIONS / factors, rescaled) == pytest.approx(scores)
    assert rivalry_axes(rescaled, [3, 9], [7, 140]) == pytest.approx(rivalry_axes(DECODER, [3, 9], [7, 140]))


def test_a_transposed_decoder_is_refused():
    with pytest.raises(rivalry.RivalryError, match="d_model"):
        rivalry.prompt_rivalry(ACTIVATIONS, DECODER.T)
