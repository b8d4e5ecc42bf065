"""Which contests choose the settings, which are tested, and where their features come from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rivalry.results.named import Basis
from rivalry.study.asking import fewest_samples
from rivalry.study.named.axes import Axes, OwnAxes, RecurringAxes
from rivalry.study.named.contests import find_contests, with_bystanders
from rivalry.study.named.features import recurring
from rivalry.study.named.pushes import Arena
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey

FEWEST_CONTESTS = 20
"""In each half."""
_MOST_OWN_CONTESTS = 60  # each takes two gradients


@dataclass(frozen=True)
class Halves:
    """The contests that can be tested."""

    basis: Basis
    choosing: pd.DataFrame
    reporting: pd.DataFrame


class Plan:
    """A study's contests, from the tally of its `answers`."""

    def __init__(self, setup: Setup, survey: Survey, answers: pd.DataFrame) -> None:
        self.setup, self.survey, self.answers = setup, survey, answers
        samples = setup.settings.samples
        self.contests = self.described(find_contests(answers, fewest_samples(samples), bool(setup.settings.rivals)))
        choosing = np.flatnonzero(survey.choosing)
        self.shares = recurring(answers, choosing, survey.groups, samples, fewest_samples(samples))

    def described(self, contests: pd.DataFrame) -> pd.DataFrame:
        """With each one's group and half."""
        rows = contests["row"].to_numpy()
        return contests.assign(group=self.survey.group_names[rows], part=self.survey.table["part"].to_numpy()[rows])

    def usable(self, contests: pd.DataFrame, basis: Basis) -> pd.DataFrame:
        """Those for which `basis` gives both answers features."""
        recur = contests["winner"].isin(self.shares.names) & contests["loser"].isin(self.shares.names)
        return contests[recur] if basis == "recurring answers" else contests

    @cached_property
    def halves(self) -> Halves | None:
        """By the best way that leaves enough: answers that recur before own contests, and with bystanders before without."""
        for basis in ("recurring answers", "own contests"):
            usable = self.usable(self.contests, basis)
            plain = {part: usable[usable["part"] == part] for part in ("choosing", "reporting")}
            dealt = {
                part: with_bystanders(some, self.answers, self.survey.groups, self.setup.random("bystanders", part))
                for part, some in plain.items()
            }
            for parts in (dealt, plain):
                if min(map(len, parts.values())) >= FEWEST_CONTESTS:
                    return Halves(basis, **parts)
        return None

    def arena(self, contests: pd.DataFrame, basis: Basis) -> tuple[Arena, Axes]:
        """As many of `contests` as may be steered, and their axes. Their order is random."""
        most = self.setup.settings.contests
        if basis == "own contests":
            arena = Arena(self.setup, self.survey, contests.head(min(most, _MOST_OWN_CONTESTS)))
            return arena, OwnAxes(arena)
        arena = Arena(self.setup, self.survey, contests.head(most))
        return arena, RecurringAxes(arena, self.shares)
