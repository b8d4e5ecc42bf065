"""The figures of the controlled analysis. Each is None where its data is."""

import altair as alt

from rivalry.report.charts import PALETTE, Figure, figure, intervals, layer_axis, reference, series
from rivalry.results.run import Run

_ONE_COLOUR = {"color": alt.value(PALETTE[0])}
GAP_TITLE = "Gap in excess (above 0: more rivalry)"


def excess_gap(study: Run) -> Figure | None:
    """The gap at each layer, for the SAE and for a random dictionary."""
    if (table := study.tables.get("layers")) is None:
        return None
    data = table.rename(columns={"gap": "effect"})
    kinds = ["SAE", "random"]
    style = series("dictionary", kinds, "Dictionary")
    marks = intervals(
        "y", GAP_TITLE, style, x=layer_axis().scale(paddingInner=0.6), xOffset=alt.XOffset("dictionary:N", sort=kinds)
    )
    caption = (
        "How much more rivalry the uncertain questions have, beyond what firing rates give. The 95% intervals hold "
        "for all layers at once, so one that clears the line is significant. Random directions show whether the SAE matters."
    )
    return figure("Gap in excess rivalry", caption, data, reference(y=0), *marks)


def changed_answers(study: Run) -> Figure | None:
    """The share of answers that each kind of axis changes."""
    values = study.summary["controlled"]["steering"]
    if "skipped" in values:
        return None
    table = study.tables["steering"]
    data = table[table["measure"] == "changed"].assign(kind=table["kind"].str.replace(" - ", " − "))
    marks = intervals("x", "Answers changed", _ONE_COLOUR, "%", y=alt.Y("kind:N", sort=None, title=None))
    caption = (
        f"Steering at {values['strength']:.1%} of the residual norm, on questions that did not choose the pairs. "
        "The verdict rests on rival − matched. The 95% intervals resample pairs and questions."
    )
    return figure("Changed answers", caption, data, reference(x=0), *marks, height=200)


def signals(study: Run) -> Figure | None:
    """Each signal's AUROC for a right answer."""
    if (data := study.tables.get("prediction")) is None:
        return None
    scopes = ["within groups", "overall"]
    rows = alt.Y("signal:N", sort=None, title=None, scale=alt.Scale(paddingInner=0.4))
    marks = intervals("x", "AUROC", series("scope", scopes), y=rows, yOffset=alt.YOffset("scope:N", sort=scopes))
    caption = (
        "How well each signal ranks right answers above wrong ones, with 95% intervals; 0.5 is chance. For rivalry, "
        "more than 0.5 means that more of it goes with wrong answers. Within groups, a signal gains nothing from telling easy "
        "templates from hard ones. The verdict rests on rivalry within groups."
    )
    return figure("Predicting errors", caption, data, reference(x=0.5), *marks)


def pair_properties(study: Run) -> Figure | None:
    """How each property of a pair goes with its effect."""
    if (table := study.tables.get("pair_properties")) is None or table["effect"].isna().all():
        return None
    names = {"changed": "changed answers", "divergence": "KL divergence"}
    data = table.assign(outcome=table["outcome"].map(names), property=table["property"].str.replace("_", " "))
    outcomes = list(names.values())
    rows = alt.Y("property:N", sort=None, title=None, scale=alt.Scale(paddingInner=0.5))
    marks = intervals(
        "x",
        "Rank correlation with the effect",
        series("outcome", outcomes),
        y=rows,
        yOffset=alt.YOffset("outcome:N", sort=outcomes),
    )
    caption = "Across the steered pairs. The 95% intervals are not corrected for trying four properties."
    return figure("What predicts a pair's effect", caption, data, reference(x=0), *marks, height=200)
