"""Which answers meet in a study's contests."""

import pandas as pd


def competing_answers(contests: pd.DataFrame, questions: pd.DataFrame) -> pd.DataFrame:
    """The pairs of answers that meet most often, and then most closely. The first is the one that wins more."""
    closeness = contests[["winner_samples", "loser_samples"]].min(axis=1)
    pairs = [tuple(sorted(pair)) for pair in zip(contests["winner"], contests["loser"], strict=True)]
    records = []
    for (first, second), met in contests.assign(pair=pairs, closeness=closeness).groupby("pair"):
        wins = int((met["winner"] == first).sum())
        if 2 * wins < len(met):
            first, second, wins = second, first, len(met) - wins
        example = questions.iloc[met["row"][met["closeness"].idxmax()]]
        records.append((first, second, len(met), wins, met["closeness"].sum(), example["group"], example["question"]))
    table = pd.DataFrame(records, columns=["first", "second", "contests", "first_wins", "close", "group", "example"])
    table = table.sort_values(["contests", "close"], ascending=False, kind="stable", ignore_index=True)
    return table.drop(columns="close")
