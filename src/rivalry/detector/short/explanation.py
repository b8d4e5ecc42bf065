"""An answer's explanation: its contest with its likeliest rival, in the form that a judgement has."""

from collections.abc import Sequence

import numpy as np

from rivalry.answering.candidates import weighed_answers
from rivalry.answering.contest import contests
from rivalry.answering.model import Model
from rivalry.detector.judgement import Candidate, Feature
from rivalry.results.contest import ContestResult
from rivalry.results.detector_card import FeatureLabels
from rivalry.sae.sae import Sae

_CANDIDATES = 3
_NAMED = 3
_EXAMPLES = 3


def label_features(sae: Sae, states: np.ndarray, texts: Sequence[str]) -> FeatureLabels:
    """The questions on which each feature is strongest."""
    columns = sae.measure(states)[0].tocsc()
    examples = {}
    for feature in np.flatnonzero(np.diff(columns.indptr)).tolist():
        entries = slice(*columns.indptr[feature : feature + 2])
        strongest = columns.indices[entries][np.argsort(-columns.data[entries])[:_EXAMPLES]]
        examples[feature] = [texts[row] for row in strongest]
    return FeatureLabels(fires_on=examples)


def explain_answers(
    model: Model,
    sae: Sae | None,
    questions: Sequence[dict[str, str]],
    said: Sequence[Sequence[int]],
    labels: FeatureLabels | None,
) -> list[list[Candidate]]:
    """For each question, the answer whose tokens were `said`, and then its rivals. The first two have features."""
    prompts = model.tokenize(questions)
    explanations = []
    for prompt, answers in zip(prompts, weighed_answers(model, prompts, said), strict=True):
        sides: dict[int, list[Feature]] = {}
        if sae and len(answers) > 1:  # a detector's SAE has not seen a question's own tokens
            (contest,) = contests(model, [prompt], [answers], [sae], _NAMED, from_prompt_end=True)
            sides = {side: _features(contest, side, labels.fires_on if labels else {}) for side in (0, 1)}
        explanations.append(
            [
                Candidate(model.rules.line(each.token_ids), each.probability, each.token_ids[0], sides.get(side, []))
                for side, each in enumerate(answers[:_CANDIDATES])
            ]
        )
    return explanations


def _features(contest: ContestResult, side: int, examples: dict[int, list[str]]) -> list[Feature]:
    return [
        Feature(
            row.layer,
            row.position,
            row.feature,
            row.activation,
            abs(row.push),
            row.promotes,
            examples.get(row.feature, []),
        )
        for row in contest.features_for(side).itertuples()
    ]
