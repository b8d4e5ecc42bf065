"""Several runs on one page. Models differ in depth, so a layer stands at its share of the model."""

from collections.abc import Sequence
from pathlib import Path

import altair as alt
import pandas as pd

from rivalry.errors import RivalryError, printable
from rivalry.report.charts import Figure, colour, figure, intervals, reference, series
from rivalry.report.controlled_figures import GAP_TITLE
from rivalry.report.exports import save_figures
from rivalry.report.page import render
from rivalry.results.run import Run
from rivalry.store.files import holds_files, write_text

_MARK = b'<meta name="generator" content="feature-rivalry comparison">'


def write_comparison(studies: Sequence[Run], path: Path) -> Path:
    """Write the page, and its figures in a folder beside it. Only an earlier comparison is overwritten."""
    if path.exists() and (path.is_dir() or _MARK not in path.read_bytes()):
        raise RivalryError(f"{path} exists, and is not an earlier comparison. Choose another --out.")
    beside = path.with_name(f"{path.stem}-figures")
    if not path.exists() and holds_files(beside):
        raise RivalryError(f"{beside} exists, and the comparison's figures would go there. Choose another --out.")
    runs = label_runs(studies)
    figures = comparison_figures(runs)
    write_text(path, render("comparison.html", runs=runs, figures=figures))
    save_figures(figures, beside)
    return path


def label_runs(studies: Sequence[Run]) -> dict[str, Run]:
    """Each run under its title, which is numbered where two share it."""
    titles = [study.title for study in studies]
    return {
        title if titles.count(title) == 1 else f"{number}. {title} ({printable(study.folder.resolve().name)})": study
        for number, (title, study) in enumerate(zip(titles, studies, strict=True), 1)
    }


def comparison_figures(runs: dict[str, Run]) -> dict[str, Figure]:
    """One for each claim that any of the runs tested."""
    figures = {}
    depth = alt.X("depth:Q", title="Relative depth", scale=alt.Scale(domain=[0, 1]), axis=alt.Axis(format="%"))
    style = series("run", list(runs), columns=1)
    lines = alt.Chart().mark_line(strokeWidth=1).encode(depth, alt.Y("effect:Q"), colour("run", list(runs), columns=1))
    if not (gaps := _stacked(runs, "layers")).empty:
        data = gaps[gaps["dictionary"] == "SAE"].rename(columns={"gap": "effect"})
        caption = "Each run's 95% intervals hold for all its layers at once."
        marks = intervals("y", GAP_TITLE, style, x=depth)
        figures["gap"] = figure("Gap in excess rivalry", caption, data, reference(y=0), *marks, lines)
    if not (scores := _stacked(runs, "prediction_layers")).empty:
        caption = (
            "Above 0.5, more rivalry goes with wrong answers. Each verdict uses one layer, chosen on other questions."
        )
        marks = intervals("y", "AUROC within groups", style, x=depth)
        figures["prediction"] = figure("Predicting errors", caption, scores, reference(y=0.5), *marks, lines)
    if not (steering := _stacked(runs, "steering")).empty:
        data = steering[(steering["measure"] == "changed") & (steering["kind"] == "rival - matched")]
        caption = "Each run is steered at its own chosen layer and strength. The intervals are 95%."
        marks = intervals("y", "Answers changed, rival − matched", style, "+%", x=depth)
        figures["steering"] = figure("Changed answers", caption, data, reference(y=0), *marks)
    return figures


def _stacked(runs: dict[str, Run], name: str) -> pd.DataFrame:
    parts = []
    for label, study in runs.items():
        if (table := study.tables.get(name)) is not None:
            table = table if "layer" in table else table.assign(layer=study.verdicts[1]["layer"])  # steering has one
            parts.append(table.assign(run=label, depth=(table["layer"] + 1) / study.summary["model"]["depth"]))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
