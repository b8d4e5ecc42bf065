"""The paper's six figures, and the entropy histogram that it describes. Each is None where its data is."""

import altair as alt
import numpy as np
import pandas as pd

from rivalry.report.charts import (
    PALETTE,
    UNIT,
    Figure,
    colour,
    diagonal,
    figure,
    layer_axis,
    points,
    reference,
    roc_lines,
    series,
    tips,
)
from rivalry.results.run import Run

_CONDITIONS = ["ambiguous", "unambiguous"]


def entropy_histogram(study: Run) -> Figure:
    """The entropy by which the paper splits questions."""
    settings = study.summary["settings"]
    counts, edges = np.histogram(study.questions["entropy"].clip(0, 1), bins=20, range=(0, 1))
    data = pd.DataFrame({"from": edges[:-1], "to": edges[1:], "questions": counts})
    unit = "whole answers" if settings["entropy"] == "answer" else "first words"
    bars = (
        alt.Chart()
        .mark_bar(color=PALETTE[0], tooltip=True)
        .encode(
            alt.X("from:Q", bin="binned", title=f"Normalised entropy of {settings['samples']} sampled {unit}"),
            alt.X2("to:Q"),
            alt.Y("questions:Q", title="Questions", axis=alt.Axis(tickMinStep=1)),
        )
    )
    low, high = settings["unambiguous_below"], settings["ambiguous_above"]
    caption = f"At 0 all samples agree, and at 1 none do. The paper calls a question unambiguous below {low} and ambiguous above {high}."
    return figure("Response entropy", caption, data, bars, reference(x=low), reference(x=high))


def rivalry_by_layer(study: Run) -> Figure | None:
    """The paper's figure 1."""
    table = study.tables["published_layers"]
    data = table.melt(["layer", "significant"], _CONDITIONS, "condition", "rivalry").dropna()
    if data.empty:
        return None
    axes = (
        layer_axis(),
        alt.Y("rivalry:Q", title="5th percentile of correlations", scale=alt.Scale(zero=False, padding=12)),
    )
    marks = (
        alt.Chart()
        .mark_rule(color=PALETTE[2], strokeDash=[2, 3])
        .encode(layer_axis())
        .transform_filter("datum.significant")
    )
    lines = alt.Chart().mark_line().encode(*axes, colour("condition", _CONDITIONS))
    caption = "Lower means more rivalry. Dotted lines mark the layers that the paper's test calls significant."
    return figure(
        "Rivalry by layer", caption, data, marks, lines, points().encode(*axes, **series("condition", _CONDITIONS))
    )


def significance(study: Run) -> Figure | None:
    """Figure 2."""
    table = study.tables["published_layers"]
    data = table[["layer", "p_value"]].dropna()
    if data.empty:
        return None
    data["minus_log10_p"] = np.abs(np.log10(data["p_value"].clip(lower=1e-300)))
    height = alt.Y("minus_log10_p:Q", title="−log₁₀ p", scale=alt.Scale(type="sqrt"))
    bars = (
        alt.Chart()
        .mark_bar(color=PALETTE[0])
        .encode(layer_axis(), height, tooltip=tips(layer=("Layer", ""), p_value=("p", ".2~g")))
    )
    caption = (
        "The one-sided Mann-Whitney test, on a square-root axis. The dashed line is 0.05 after "
        "Bonferroni correction. This test often passes that line on random splits too."
    )
    return figure("Significance by layer", caption, data, bars, reference(y=-np.log10(0.05 / len(table))))


def flip_rates(study: Run) -> Figure | None:
    """Figure 3."""
    if (table := study.tables.get("published_steering")) is None:
        return None
    weakest = table[table["multiplier"] == table["multiplier"].min()]
    named = weakest.assign(pair=weakest["feature_a"].astype(str) + ", " + weakest["feature_b"].astype(str))
    kinds = ["rivalry", "random"]
    data = named.melt(["pair", "correlation"], kinds, "direction", "flip_rate")
    bars = (
        alt.Chart()
        .mark_bar()
        .encode(
            alt.X("pair:N", sort=None, title="Pair of features, most negative first", axis=alt.Axis(labelAngle=-60)),
            alt.XOffset("direction:N", sort=kinds),
            alt.Y("flip_rate:Q", title="Flip rate", axis=alt.Axis(format="%")),
            colour("direction", kinds),
            tooltip=tips(pair=("Pair", ""), direction=("Direction", ""), flip_rate=("Flip rate", ".1%")),
        )
    )
    caption = "How often the generated text changes when each pair's axis is added, beside one random direction of the same length."
    return figure(f"Flip rates at multiplier {weakest['multiplier'].iloc[0]:g}", caption, data, bars)


def roc(study: Run) -> Figure | None:
    """Figure 4."""
    values = study.summary["published"]["prediction"]
    if "skipped" in values:
        return None
    table = study.tables["published_roc"]
    names = {signal: f"{signal} ({value:.3f})" for signal, value in values["auroc"].items()}
    data = table.assign(signal=table["signal"].map(names))
    caption = (
        "Predicting a right answer, with each AUROC in brackets. The paper negates its score, "
        "so a rivalry curve above the diagonal means that more rivalry goes with right answers."
    )
    return figure("ROC curves", caption, data, diagonal(), roc_lines(list(names.values())))


def calibration(study: Run) -> Figure | None:
    """Figure 5."""
    if (data := study.tables.get("published_calibration")) is None:
        return None
    signals = data["signal"].unique().tolist()
    axes = (
        alt.X("score:Q", title="Score, scaled from 0 to 1", scale=UNIT),
        alt.Y("accuracy:Q", title="Accuracy", scale=UNIT),
    )
    lines = alt.Chart().mark_line().encode(*axes, colour("signal", signals))
    caption = "Accuracy in bins of equal size. A useful signal rises from left to right."
    return figure("Calibration", caption, data, lines, points().encode(*axes, **series("signal", signals)))


def gap_against_strength(study: Run) -> Figure | None:
    """Figure 6."""
    if (table := study.tables.get("published_steering")) is None:
        return None
    data = table.assign(multiplier=table["multiplier"].map("{:g}".format))
    dots = points().encode(
        alt.X(
            "correlation:Q",
            title="The pair's correlation",
            scale=alt.Scale(zero=False, padding=12),
            axis=alt.Axis(tickCount=5),
        ),
        alt.Y("gap:Q", title="Flip rate, rivalry less random", axis=alt.Axis(format="+%")),
        **series("multiplier", data["multiplier"].unique().tolist(), "Multiplier"),
        tooltip=tips(
            multiplier=("Multiplier", ""), correlation=("Correlation", ".3f"), gap=("Rivalry less random", "+.1%")
        ),
    )
    caption = (
        "Above the line, a pair's axis flips more text than its random direction. Stronger rivals lie to the left."
    )
    return figure("Flip-rate gap against rivalry strength", caption, data, reference(y=0), dots)
