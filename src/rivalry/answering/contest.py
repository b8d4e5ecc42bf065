"""Which features push for each of two answers.

1. The two answers' shared opening joins the text, so that the text's last token is where they part.
2. One gradient of the lead ranks every active feature at every token: activation x (decoder row . gradient).
3. The best for each side are removed, one at a time, and the lead is measured again. That is a feature's push.
4. Each SAE's error is removed from the whole text, to show how much of the lead its features carry.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import pandas as pd

from rivalry.answering.lens import leads_of_states, promoted_words
from rivalry.answering.model import Model
from rivalry.answering.spelling import spelled
from rivalry.engine.interventions import Add, Clamp, Intervention
from rivalry.engine.records import Attribution, Request
from rivalry.errors import RivalryError
from rivalry.results.contest import ContestResult, Continuation
from rivalry.sae.sae import Sae

MOST_UNEXPLAINED = 0.5
_SINK_NORMS = 10
_FEWEST_FOR_A_VARIANCE = 4
_MEASURED_FOR_EACH_NAMED = 2  # a gradient's ranking is close, but not exact
_FEATURE_COLUMNS = {"layer": int, "position": int, "feature": int, "activation": float, "estimate": float}
_SAE_COLUMNS = ["layer", "unexplained_variance", "describes_text", "lead_in_features", "lead_in_error"]


class Fork(NamedTuple):
    """A text up to where two answers part, and the rest of each."""

    text: list[int]
    first: list[int]
    second: list[int]

    @classmethod
    def of(cls, prompt: Sequence[int], first: Sequence[int], second: Sequence[int]) -> "Fork":
        if not first or not second or tuple(first) == tuple(second):
            raise RivalryError("A contest takes two answers that differ, and neither may be empty.")
        shared = len(commonprefix([tuple(first[:-1]), tuple(second[:-1])]))
        return cls([*prompt, *first[:shared]], list(first[shared:]), list(second[shared:]))

    def requests(self, interventions: Sequence[Intervention]) -> list[Request]:
        """Those whose log probabilities give the lead."""
        rest = slice(len(self.text), None)
        return [Request(self.text + answer, interventions, log_probs=rest) for answer in (self.first, self.second)]


def contests(
    model: Model,
    prompts: Sequence[Sequence[int]],
    answers: Sequence[Sequence[Continuation]],
    saes: Sequence[Sae],
    count: int = 5,
    from_prompt_end: bool = False,
) -> Iterator[ContestResult]:
    """Each prompt's contest between the first two of its answers, with up to `count` features for each side.

    With `from_prompt_end`, the SAEs look at no token before the prompt's last.
    """
    for prompt, weighed in zip(prompts, answers, strict=True):
        fork = Fork.of(prompt, weighed[0].token_ids, weighed[1].token_ids)
        layers = [sae.layer for sae in saes]
        found = model.attribute(fork.text, (fork.first, fork.second), layers) if saes else None
        views = [_View(sae, found, max(len(prompt) - 1, 1) if from_prompt_end else 1) for sae in saes if found]
        described = [view for view in views if view.describes_text]
        features = _ranked([row for view in described for row in view.features()], _MEASURED_FOR_EACH_NAMED * count)
        by_layer = {sae.layer: sae for sae in saes}
        removals = [[Clamp(by_layer[r.layer], r.feature, 0, [r.position])] for r in features.itertuples()]
        trials: list[Sequence[Intervention]] = [[], *removals, *(view.without_error() for view in described)]
        # One tree serves the opening that both answers share, with the lens's states, and then every trial.
        opening = Request(fork.text, positions=[-1], log_probs=slice(len(prompt), None))
        requests = [opening, *(request for trial in trials for request in fork.requests(trial))]
        readings = model.read(requests, range(model.depth), positions=[])
        shared, *rests = (np.nansum(each.log_probs, dtype=float) for each in readings)
        lead, *changed = np.reshape(rests, (-1, 2)) @ [1, -1]
        rivals = [
            replace(each, probability=math.exp(shared + rest)) if math.isnan(each.probability) else each
            for each, rest in zip(weighed[:2], rests, strict=False)
        ]

        features.insert(4, "push", lead - np.array(changed[: len(removals)]))
        features = pd.concat(_best(features, "push", count)).sort_values("push", ascending=False, ignore_index=True)
        tokens = spelled(model, fork.text)
        features["token"] = [tokens[position] for position in features["position"]]
        directions = [by_layer[row.layer].decoder[row.feature] for row in features.itertuples()]
        features["promotes"] = promoted_words(model, np.array(directions)) if directions else []
        in_features = dict(zip(described, changed[len(removals) :], strict=True))
        health = [
            (
                view.sae.layer,
                view.unexplained,
                view.describes_text,
                kept := in_features.get(view, math.nan),
                lead - kept,
            )
            for view in views
        ]
        yield ContestResult(
            text=model.decode(prompt, special=True),
            token_ids=fork.text,
            tokens=tokens,
            answers=[*rivals, *weighed[2:]],
            lead=float(lead),
            by_layer=_lead_by_layer(model, fork, readings[0].states, lead),
            features=features,
            saes=pd.DataFrame(health, columns=_SAE_COLUMNS),
            notes=[],
        )


def given_answers(model: Model, prompt: Sequence[int], texts: Sequence[str]) -> list[Continuation]:
    """Given answers, whose probabilities a contest fills in."""
    return [Continuation(text, model.encode_after(prompt, text), math.nan) for text in texts]


def named_answers(model: Model, prompt: Sequence[int], texts: Sequence[str]) -> list[Continuation]:
    """Given answers, with their probabilities."""
    given = given_answers(model, prompt, texts)
    readings = model.read([[*prompt, *each.token_ids] for each in given], log_probs=slice(len(prompt), None))
    return [
        replace(each, probability=math.exp(np.nansum(reading.log_probs, dtype=float)))
        for each, reading in zip(given, readings, strict=True)
    ]


class _View:
    """The text as one SAE sees it."""

    def __init__(self, sae: Sae, found: Attribution, start: int) -> None:
        self.sae, self._states, self._gradients = sae, found.states[sae.layer], found.gradients[sae.layer]
        self._errors, shares = sae.errors(self._states)
        # Attention sinks, the first token among them, have states of many times the usual size. No SAE is made for them.
        norms = np.linalg.norm(self._states, axis=1)
        self._ordinary = start + np.flatnonzero(norms[start:] <= _SINK_NORMS * norms[-1])
        self._described = self._ordinary[shares[self._ordinary] <= MOST_UNEXPLAINED]
        self.unexplained = float(shares[-1]) if len(self._ordinary) else math.nan
        """At the token where the answers part, or over the whole text, whichever is worse."""
        if len(self._ordinary) >= _FEWEST_FOR_A_VARIANCE:
            variance = self._states[self._ordinary].var(axis=0, ddof=1).sum()
            self.unexplained = max(self.unexplained, np.square(self._errors[self._ordinary]).sum(1).mean() / variance)
        self.describes_text = self.unexplained <= MOST_UNEXPLAINED

    def features(self) -> Iterator[tuple[int, int, int, float, float]]:
        sae, states = self.sae, self._states[self._described]
        activations, scales = sae.measure(states)[0], sae.scales(states)
        for row, position in enumerate(self._described):
            entries = slice(*activations.indptr[row : row + 2])
            active, values = activations.indices[entries], activations.data[entries]
            estimates = values * scales[row] * (sae.decoder[active] @ self._gradients[position])
            yield from ((sae.layer, position, *each) for each in zip(active, values, estimates, strict=True))

    def without_error(self) -> list[Intervention]:
        return [Add(self.sae.layer, -self._errors[position], [position]) for position in self._ordinary.tolist()]


def _ranked(rows: list[tuple[int, int, int, float, float]], count: int) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=list(_FEATURE_COLUMNS)).astype(_FEATURE_COLUMNS)
    return pd.concat(_best(table, "estimate", count), ignore_index=True)


def _best(features: pd.DataFrame, column: str, count: int) -> list[pd.DataFrame]:
    """For each side."""
    values = features[column]
    return [features[values > 0].nlargest(count, column), features[values < 0].nsmallest(count, column)]


def _lead_by_layer(model: Model, fork: Fork, states: dict[int, np.ndarray], lead: float) -> pd.DataFrame:
    """Only the choice at the fork goes through the lens. Early layers can't spell, and a long answer would lose there."""
    (at_the_fork,) = leads_of_states(model, [states], [(fork.first[0], fork.second[0])])
    return pd.DataFrame({"layer": range(model.depth), "lead": at_the_fork + lead - at_the_fork[-1]})
