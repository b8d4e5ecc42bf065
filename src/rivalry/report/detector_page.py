"""A detector's page, which quotes no question, and the page of its worst mistakes, which does."""

from pathlib import Path

import altair as alt
import numpy as np
import pandas as pd

from rivalry.report import detector_wording
from rivalry.report.charts import UNIT, Figure, colour, diagonal, figure, points, reference, roc_lines, series
from rivalry.report.exports import save_figures
from rivalry.report.page import render
from rivalry.results.detector import HELD_OUT, MISTAKES, PRIVATE, private_file, read_whole, scores_file
from rivalry.results.detector_card import SIGNALS, Card
from rivalry.results.run import REPORT
from rivalry.stats.ranking import roc_table
from rivalry.store.files import read_json, write_bytes

_NAMES = list(SIGNALS.values())
_MISTAKES_SHOWN = 15


def write_detector_report(folder: Path) -> Path:
    """Write report.html and its figures, and the worst mistakes where the folder has its private part."""
    card = read_whole(folder)
    figures = {}
    if scores := scores_file(folder, card):
        table = pd.DataFrame(read_json(scores))
        by_share = _error_by_share(table, card.budget.max_error)
        figures = {"roc": _roc(table), "reliability": _reliability(table), "error_by_share": by_share}
    save_figures(figures, folder / "figures")
    if held_out := private_file(folder, card, HELD_OUT):
        write_bytes(folder / PRIVATE / MISTAKES, _mistakes(card, pd.DataFrame(read_json(held_out))).encode())
    page = render(
        "detector.html",
        card=card,
        figures=figures,
        sentences=detector_wording.detector_results(card),
        signals=pd.DataFrame(signal.model_dump() for signal in card.held_out.signals),
        mistakes=held_out and f"{PRIVATE}/{MISTAKES}",
    )
    write_bytes(folder / REPORT, page.encode())
    return folder / REPORT


def _mistakes(card: Card, table: pd.DataFrame) -> str:
    return render(
        "detector_mistakes.html",
        card=card,
        confident=(table := table.assign(gold=table.get("gold", "")))[~table["correct"]].nlargest(
            _MISTAKES_SHOWN, "p_correct"
        ),
        doubted=table[table["correct"]].nsmallest(_MISTAKES_SHOWN, "p_correct"),
    )


def _roc(table: pd.DataFrame) -> Figure:
    scores = {name: table[column].to_numpy() for column, name in SIGNALS.items() if column in table}
    data = roc_table(scores, table["correct"].to_numpy())
    caption = "Telling right answers from wrong ones. Nearer the top left is better; the diagonal is chance."
    return figure("ROC curves", caption, data, diagonal(), roc_lines(_NAMES))


def _reliability(table: pd.DataFrame) -> Figure:
    parts = []
    for column, name in (pair for pair in SIGNALS.items() if pair[0] in table):
        bins = table.groupby((table[column] * 10).astype(int).clip(upper=9))
        means = bins.agg(probability=(column, "mean"), accuracy=("correct", "mean"), questions=(column, "size"))
        parts.append(means.assign(signal=name))
    axes = (
        alt.X("probability:Q", title="Stated probability", scale=UNIT),
        alt.Y("accuracy:Q", title="Share right", scale=UNIT),
    )
    lines = alt.Chart().mark_line().encode(*axes, colour("signal", _NAMES))
    caption = "On the diagonal, a probability means what it says. Below it, the signal is too sure."
    dots = points().encode(*axes, **series("signal", _NAMES))
    return figure("Reliability", caption, pd.concat(parts, ignore_index=True), diagonal(), lines, dots)


def _error_by_share(table: pd.DataFrame, budget: float | None) -> Figure:
    counts = np.unique(np.ceil(np.linspace(0.01, 1, 100) * len(table)).astype(int))
    parts = []
    for column, name in (pair for pair in SIGNALS.items() if pair[0] in table):
        wrong = (~table.sort_values(column, ascending=False)["correct"]).cumsum().to_numpy()
        parts.append(
            pd.DataFrame({"signal": name, "answered": counts / len(table), "error": wrong[counts - 1] / counts})
        )
    lines = (
        alt.Chart()
        .mark_line(tooltip=True)
        .encode(
            alt.X("answered:Q", title="Share of questions answered", axis=alt.Axis(format="%")),
            alt.Y("error:Q", title="Share of those wrong", axis=alt.Axis(format="%")),
            colour("signal", _NAMES),
        )
    )
    caption = "Answering the surest questions first. Lower is better." + (
        " The dashed line is the budget." if budget else ""
    )
    marks = [reference(y=budget)] if budget else []
    return figure("Error against share answered", caption, pd.concat(parts, ignore_index=True), *marks, lines)
