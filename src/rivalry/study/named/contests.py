"""Contests: a question's winner, the answer that it beat, and a bystander."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from rivalry.workers.local import in_shards

ROLES = ["winner", "loser", "bystander"]
_DEALT_AT_ONCE = 500


def find_contests(answers: pd.DataFrame, fewest_samples: int, given: bool) -> pd.DataFrame:
    """A row for each contested question of the tally `answers`, with both answers' names, spellings and samples.

    The loser is the runner-up among the samples. Two answers that are both `right` are no rivals, since they are often
    two names for one thing. Where rivals are `given`, the loser is the one that did not win.
    """
    winners, losers = answers[answers["won"]], answers[~answers["won"]]
    if given:
        winners, losers = winners[winners["side"] >= 0], losers[losers["side"] >= 0]
    else:
        also_right = losers["right"] & losers["row"].isin(winners.loc[winners["right"], "row"])
        losers = losers[(losers["samples"] >= fewest_samples) & ~also_right]
        losers = losers.sort_values("samples", ascending=False, kind="stable").drop_duplicates("row")
    return as_contests(winners, losers)


def as_contests(winners: pd.DataFrame, losers: pd.DataFrame) -> pd.DataFrame:
    """Two parts of a tally, side by side."""
    return _as_role(winners, "winner").merge(_as_role(losers, "loser"), on="row").sort_values("row", ignore_index=True)


def _as_role(answers: pd.DataFrame, role: str) -> pd.DataFrame:
    names = {"row": "row", "answer": role, "text": f"{role}_text", "samples": f"{role}_samples"}
    return answers[list(names)].rename(columns=names)


def with_bystanders(
    contests: pd.DataFrame, answers: pd.DataFrame, groups: np.ndarray, random: np.random.Generator
) -> pd.DataFrame:
    """Each group's losers, dealt out again so that no question gets an answer of its own.

    So every answer is a bystander exactly as often as it is a loser, and one whose features fire everywhere favours
    neither role. A contest that can get no bystander is left out.
    """
    own = answers.groupby("row")["answer"].agg(set)
    rows, losers = contests["row"].to_numpy(), contests["loser"].to_numpy()
    dealt = np.arange(len(contests))
    for group in np.unique(groups[rows]):
        for places in map(np.array, in_shards(np.flatnonzero(groups[rows] == group).tolist(), _DEALT_AT_ONCE)):
            barred = np.array([[loser in taken for loser in losers[places]] for taken in own[rows[places]]])
            costs = np.where(barred, np.inf, random.random(barred.shape))
            np.fill_diagonal(costs, len(places))  # keeping one's own loser is the last resort
            dealt[places] = places[linear_sum_assignment(costs)[1]]
    return contests.assign(bystander=losers[dealt])[dealt != np.arange(len(contests))].reset_index(drop=True)
