"""A detector's page, which quotes no question, and the page of its worst mistakes, which does."""

from pathlib import Path
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from rivalry.report import detector_wording
from rivalry.report.charts import UNIT, Figure, colour, diagonal, figure, points, reference, roc_lines, series, tips
from rivalry.report.exports import save_figures
from rivalry.report.page import render
from rivalry.results.detector import HELD_OUT, MISTAKES, PRIVATE, private_file, read_whole, scores_file
from rivalry.results.detector_card import LENGTH, SIGNALS
from rivalry.results.run import REPORT
from rivalry.stats.ranking import roc_table
from rivalry.store.files import read_json, write_bytes

_AT_EACH_END = 500


def write_detector_report(folder: Path) -> Path:
    """Write report.html and its figures, and the worst mistakes where the folder has its private part."""
    card = read_whole(folder)
    right, wrong = ("agreed", "disputed") if card.predicts == "agreement" else ("right", "wrong")
    figures, scores = {}, None
    if path := scores_file(folder, card):
        table = pd.DataFrame(read_json(path))
        by_share = _error_by_share(table, card.budget.max_error)
        figures = {"roc": _roc(table), "reliability": _reliability(table), "error_by_share": by_share}
        good, chances = table["correct"], table["p_correct"]
        scores = {"right": sorted(chances[good]), "wrong": sorted(chances[~good])}
    save_figures(figures, folder / "figures")
    if held_out := private_file(folder, card, HELD_OUT):
        rows = [row | {"abstain": _abstains(row, card.budget.threshold)} for row in read_json(held_out)]
        page = render(
            "detector_mistakes.html", card=card, rows=_extremes(rows), total=len(rows), right=right, wrong=wrong
        )
        write_bytes(folder / PRIVATE / MISTAKES, page.encode())
    page = render(
        "detector.html",
        card=card,
        figures=figures,
        scores=scores,
        right=right,
        wrong=wrong,
        sentences=detector_wording.detector_results(card),
        signals=pd.DataFrame(signal.model_dump() for signal in card.held_out.signals),
        mistakes=held_out and f"{PRIVATE}/{MISTAKES}",
    )
    write_bytes(folder / REPORT, page.encode())
    return folder / REPORT


def _abstains(row: dict[str, Any], threshold: float | None) -> bool:
    """The stored decision is the fit's, and the threshold may have been set again since."""
    return threshold is None or (0 if row.get("unfamiliar") else row["p_correct"]) < threshold


def _extremes(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The most and the least trusted of the right answers and of the wrong, each with its place in the file."""
    kept: set[int] = set()
    for correct in (True, False):
        places = [place for place, row in enumerate(rows) if row["correct"] == correct]
        places.sort(key=lambda place: rows[place]["p_correct"])
        kept.update(places[:_AT_EACH_END], places[-_AT_EACH_END:])
    return [rows[place] | {"row": place} for place in sorted(kept)]


def _signals(table: pd.DataFrame) -> dict[str, str]:
    """The names of those that it has, by column."""
    return {column: name for column, name in (SIGNALS | {LENGTH: LENGTH}).items() if column in table}


def _roc(table: pd.DataFrame) -> Figure:
    scores = {name: table[column].to_numpy() for column, name in _signals(table).items()}
    caption = "Telling right answers from wrong ones. Nearer the top left is better; the diagonal is chance."
    data = roc_table(scores, table["correct"].to_numpy())
    return figure("ROC curves", caption, data, diagonal(), roc_lines(list(scores)))


def _reliability(table: pd.DataFrame) -> Figure:
    signals, parts = _signals(table.drop(columns=LENGTH, errors="ignore")), []  # a length is no probability
    names = list(signals.values())
    for column, name in signals.items():
        bins = table.groupby((table[column] * 10).astype(int).clip(upper=9))
        means = bins.agg(probability=(column, "mean"), accuracy=("correct", "mean"), questions=(column, "size"))
        parts.append(means.assign(signal=name))
    axes = (
        alt.X("probability:Q", title="Stated probability", scale=UNIT),
        alt.Y("accuracy:Q", title="Share right", scale=UNIT),
    )
    lines = alt.Chart().mark_line().encode(*axes, colour("signal", names))
    caption = "On the diagonal, a probability means what it says. Below it, the signal is too sure."
    shown = tips(
        signal=("Signal", ""), probability=("Stated", ".2f"), accuracy=("Right", ".1%"), questions=("Answers", ",d")
    )
    dots = points().encode(*axes, **series("signal", names), tooltip=shown)
    return figure("Reliability", caption, pd.concat(parts, ignore_index=True), diagonal(), lines, dots)


def _error_by_share(table: pd.DataFrame, budget: float | None) -> Figure:
    counts = np.unique(np.ceil(np.linspace(0.01, 1, 100) * len(table)).astype(int))
    parts = []
    for column, name in _signals(table).items():
        wrong = (~table.sort_values(column, ascending=False)["correct"]).cumsum().to_numpy()
        parts.append(
            pd.DataFrame({"signal": name, "answered": counts / len(table), "error": wrong[counts - 1] / counts})
        )
    lines = (
        alt.Chart()
        .mark_line()
        .encode(
            alt.X("answered:Q", title="Share answered", axis=alt.Axis(format="%")),
            alt.Y("error:Q", title="Share of those wrong", axis=alt.Axis(format="%")),
            colour("signal", list(_signals(table).values())),
            tooltip=tips(signal=("Signal", ""), answered=("Answered", ".1%"), error=("Of those, wrong", ".1%")),
        )
    )
    caption = "Answering the surest questions first. Lower is better." + (
        " The dashed line is the budget." if budget else ""
    )
    marks = [reference(y=budget)] if budget else []
    return figure("Error against share answered", caption, pd.concat(parts, ignore_index=True), *marks, lines)
