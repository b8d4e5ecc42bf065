"""A contest under interventions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from rivalry.answering.contest import Fork
from rivalry.answering.lens import leads_by_layer
from rivalry.answering.model import Model
from rivalry.engine.interventions import Intervention
from rivalry.engine.records import Generation, Request
from rivalry.results.contest import ContestResult

_WRITTEN_TOKENS = 12


@dataclass(frozen=True, eq=False)
class Outcome:
    """What becomes of a contest."""

    probabilities: list[float]
    """Of each of the contest's answers."""
    lead: float
    text: str
    """What the model then writes greedily, to the end of a line."""
    _lens: Callable[[], pd.DataFrame] = field(repr=False)

    @cached_property
    def by_layer(self) -> pd.DataFrame:
        """layer, lead: as in the contest. It takes another pass, which is made on first use."""
        return self._lens()


def steer(model: Model, contest: ContestResult, interventions: Sequence[Intervention] = ()) -> Outcome:
    """The contest again, under `interventions`. Their positions are places in `contest.tokens`."""
    prompt, fork = prompt_ids(contest), fork_of(contest)
    free = Request(prompt, max_tokens=max(_WRITTEN_TOKENS, len(fork.text) - len(prompt) + 1), stop=_line_ended)
    # Forced beside the free generation, the answers share its one pass over the prompt.
    forced = [Request(prompt, forced=each.token_ids, max_tokens=len(each.token_ids)) for each in contest.answers]
    written, *said = model.generate([free, *forced], interventions=interventions)
    log_probs = [sum(each.log_probs) for each in said]
    lead = log_probs[0] - log_probs[1]
    lens = partial(_by_layer, model, contest, list(interventions), lead)
    return Outcome(np.exp(log_probs).tolist(), lead, _first_line(written.text), lens)


def sweep(model: Model, contest: ContestResult, trials: Sequence[Sequence[Intervention]]) -> np.ndarray:
    """[trials, 2]: the two rivals' probabilities under each list of interventions."""
    prompt = prompt_ids(contest)
    requests = [Request([*prompt, *answer.token_ids], trial) for trial in trials for answer in contest.answers[:2]]
    readings = model.read(requests, positions=[], log_probs=slice(len(prompt), None))
    return np.exp([np.nansum(each.log_probs, dtype=float) for each in readings]).reshape(-1, 2)


def prompt_ids(contest: ContestResult) -> list[int]:
    """The text's tokens, without those that open both answers."""
    shared = Fork.of([], contest.answers[0].token_ids, contest.answers[1].token_ids).text
    return contest.token_ids[: len(contest.token_ids) - len(shared)]


def fork_of(contest: ContestResult) -> Fork:
    return Fork.of(prompt_ids(contest), contest.answers[0].token_ids, contest.answers[1].token_ids)


def _by_layer(model: Model, contest: ContestResult, interventions: list[Intervention], lead: float) -> pd.DataFrame:
    if not interventions:
        return contest.by_layer
    fork = fork_of(contest)
    steered: Any = Request(fork.text, interventions)  # the lens passes its texts on to `read`
    (lens,) = leads_by_layer(model, [steered], [(fork.first[0], fork.second[0])])
    return contest.by_layer.assign(lead=lens + lead - lens[-1])


def _line_ended(generation: Generation) -> bool:
    return "\n" in generation.text.lstrip()


def _first_line(text: str) -> str:
    end = text.find("\n", len(text) - len(text.lstrip()))
    return text if end < 0 else text[:end]
