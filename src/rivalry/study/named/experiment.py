"""The stages of named rivals, and what they add to a study."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from rivalry.results.competing import competing_answers
from rivalry.results.named import BYSTANDER, NEITHER, RANDOM, RIVAL, Choice, Firing, Named, NamedSteering, Sides
from rivalry.stats.pooling import Pooled
from rivalry.stats.shared_answers import can_test, share
from rivalry.store.digests import digest
from rivalry.store.stages import Stage, Stages
from rivalry.study.named import depth, firing, sides, steering, tuning, verdicts
from rivalry.study.named.answers import count_answers
from rivalry.study.named.effects import answers_of, compare
from rivalry.study.named.plan import FEWEST_CONTESTS, Halves, Plan
from rivalry.study.named.pushes import Arena
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey

_VERSION = 2
"""Raise it when any stage's results change. Later stages follow from earlier ones, so they share it."""

_LISTED_PAIRS = 200


@dataclass(frozen=True)
class NamedRivals:
    """What the summary, the tables and the questions gain."""

    values: Named
    tables: dict[str, pd.DataFrame]
    columns: dict[str, pd.Series]


def name_rivals(setup: Setup, survey: Survey, folder: Stages) -> NamedRivals:
    """Work that `folder` already holds is reused."""
    return _Experiment(setup, survey, folder).run()


class _Experiment:
    def __init__(self, setup: Setup, survey: Survey, folder: Stages) -> None:
        self._setup, self._survey, self._folder = setup, survey, folder
        self._tables: dict[str, pd.DataFrame] = {}
        self._key = digest(_VERSION, survey.digest)
        counted = self._stage("named-answers", lambda: count_answers(setup, survey))
        self._plan = Plan(setup, survey, counted.tables["answer_counts"])

    def _stage[Values](self, name: str, compute: Callable[[], Stage[Values]]) -> Stage[Values]:
        """Each stage's key includes the content of those before it."""
        stage = self._folder.stage(name, self._key, compute)
        self._key = digest(self._key, self._folder.digest(name))
        self._tables |= stage.tables
        return stage

    def run(self) -> NamedRivals:
        plan, questions = self._plan, self._survey.table
        contests, halves = plan.contests, plan.halves
        held_out = int((contests["part"] == "reporting").sum())
        values = Named(
            verdicts=[],
            contests=len(contests),
            held_out=held_out,
            recurring_answers=len(plan.shares.names),
            choice=None,
            firing=None,
            steering=None,
            depth=None,
            sides=None,
        )
        self._tables["contests"] = contests.drop(columns=["winner_text", "loser_text"])
        self._tables["competing_answers"] = competing_answers(contests, questions).head(_LISTED_PAIRS)
        if halves:
            self._test(halves, values)
        else:
            needed = f"it needs {FEWEST_CONTESTS} contested questions in each half"
            values["verdicts"] = verdicts.both_untested(f"{needed}, and has {len(contests) - held_out} and {held_out}")
        if "answer_features" not in self._tables:
            self._tables["answer_features"] = firing.feature_table(plan, tuning.USUAL_COUNT)
        columns = {"loser": contests.set_index("row")["loser"].reindex(questions.index).astype("string")}
        if rivals := self._setup.settings.rivals:
            columns["won"] = sides.who_won(plan.answers, rivals, len(questions))
            values["sides"] = self._sides(rivals, columns["won"], values["choice"])
        return NamedRivals(values, self._tables, columns)

    def _test(self, halves: Halves, values: Named) -> None:
        """Fills in `values`."""
        plan, basis, contests = self._plan, halves.basis, halves.reporting
        choice = self._stage("named-choice", lambda: tuning.choose(*plan.arena(halves.choosing, basis), basis)).values
        values["choice"] = choice
        fired = self._fire(contests, choice, values) if basis == "recurring answers" else None
        steering_values, steered = self._steer(contests, choice)
        values["steering"] = steering_values
        values["verdicts"] = [verdicts.firing(values["firing"], choice), verdicts.steering(steering_values, choice)]
        followed = contests.head(self._setup.settings.contests)
        values["depth"] = self._stage(
            "named-depth", lambda: depth.settling(Arena(self._setup, self._survey, followed))
        ).values
        effects = {name: each for name, each in {"firing": fired, "steering": steered}.items() if each}
        if by_group := [each.by_group.assign(test=name) for name, each in effects.items() if len(each.by_group)]:
            self._tables["named_groups"] = pd.concat(by_group, ignore_index=True)

    def _fire(self, contests: pd.DataFrame, choice: Choice, values: Named) -> Pooled | None:
        self._tables["answer_features"] = firing.feature_table(self._plan, choice["features"])
        if "bystander" not in contests:
            return None
        stage = self._stage("named-firing", lambda: firing.fire_by_layer(self._plan, contests, choice))
        (loser, bystander), answers = stage.arrays["hits"], answers_of(contests)
        effect = compare(loser, bystander, contests)
        values["firing"] = Firing(
            contests=len(contests),
            loser=share(loser, answers),
            bystander=share(bystander, answers),
            difference=effect.estimate if can_test(answers_of(contests)) else None,
            spread={"by_seed": effect.by_seed, "rests_on": effect.rests_on},
        )
        return effect

    def _steer(self, contests: pd.DataFrame, choice: Choice) -> tuple[NamedSteering, Pooled]:
        stage = self._stage(
            "named-steering", lambda: steering.steer_contests(*self._plan.arena(contests, choice["basis"]), choice)
        )
        answers = stage.tables["named_answers"]
        answers = answers[answers["layer"] == choice["layer"]]
        went = {str(axis): steering.went(some) for axis, some in answers.groupby("axis", sort=False)}
        contests = contests.head(went[RIVAL].shape[1])
        wins, roles = {axis: found == "loser" for axis, found in went.items()}, answers_of(contests)
        control = wins[BYSTANDER] if BYSTANDER in wins else wins[RANDOM].mean(axis=0, keepdims=True)
        effect = compare(wins[RIVAL], control, contests)
        values = NamedSteering(
            contests=len(contests),
            loser_wins={axis: share(hits, roles) for axis, hits in wins.items()},
            changed_by_random=share(went[RANDOM] != "winner", roles),
            difference=effect.estimate if can_test(answers_of(contests)) else None,
            spread={"by_seed": effect.by_seed, "rests_on": effect.rests_on},
        )
        return values, effect

    def _sides(self, columns: tuple[str, ...], won: pd.Series, choice: Choice | None) -> Sides:
        plan, steered = self._plan, 0
        pairings = plan.described(sides.pairings(plan.answers))
        pairings = pairings[pairings["part"] == "reporting"]
        if choice:
            usable = plan.usable(pairings, choice["basis"])
            stage = self._stage(
                "named-sides", lambda: sides.steer_both_ways(*plan.arena(usable, choice["basis"]), choice, columns)
            )
            steered = stage.tables["named_side_answers"]["row"].nunique()
        wins = {name: int((won == name).sum()) for name in (*columns, NEITHER)}
        return Sides(columns=list(columns), wins=wins, held_out=len(pairings), steered=steered)
