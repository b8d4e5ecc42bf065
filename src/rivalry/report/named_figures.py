"""The figures of named rivals. Each is None where its data is."""

import altair as alt

from rivalry.report.charts import PALETTE, UNIT, Figure, figure, intervals, layer_axis, reference, series, tips
from rivalry.results.named import AXES, NEITHER, NONE, RANDOM, RIVAL
from rivalry.results.run import Run

_ONE_COLOUR = {"color": alt.value(PALETTE[0])}


def loser_wins(study: Run) -> Figure | None:
    """How often each kind of axis makes the loser win, at each layer."""
    if (table := study.tables.get("named_steering")) is None:
        return None
    data = table[(table["went"] == "loser") & (table["axis"] != NONE)]
    kinds = [kind for kind in AXES if kind in set(data["axis"])]
    marks = intervals(
        "y",
        "Contests that the loser then wins",
        series("axis", kinds, columns=2),
        "%",
        x=layer_axis().scale(paddingInner=0.3),
        xOffset=alt.XOffset("axis:N", sort=kinds),
    )
    caption = (
        "Held-out contests, each pushed away from its winner by the same share of the residual norm, with 95% intervals. "
        "A bystander's axis and random directions are the controls. The unembedding and mean states need no SAE. "
        "Layers other than the verdict's have fewer contests, and one SAE seed."
    )
    return figure("Making the loser win", caption, data, *marks)


def loser_fires(study: Run) -> Figure | None:
    """How much more often the loser's features are the more active, at each layer."""
    if (data := study.tables.get("named_firing")) is None:
        return None
    marks = intervals("y", "Loser's more active, less bystander's", _ONE_COLOUR, "%", x=layer_axis())
    caption = (
        "The share of held-out contests in which the loser's features are more active than a bystander's, less the share "
        "in which it is the other way round. The 95% intervals are not corrected over layers."
    )
    return figure("The loser's features", caption, data, reference(y=0), *marks)


def settled(study: Run) -> Figure | None:
    """The share of contests that are settled by each layer."""
    if (data := study.tables.get("named_depth")) is None:
        return None
    across = alt.X("layer:Q", title="Layer", scale=alt.Scale(nice=False), axis=alt.Axis(tickMinStep=1, format="d"))
    up = alt.Y("effect:Q", title="Contests settled", scale=UNIT, axis=alt.Axis(format="%"))
    band = (
        alt.Chart()
        .mark_area(color=PALETTE[0], opacity=0.15)
        .encode(across, alt.Y("low:Q", title="Contests settled"), y2="high:Q")
    )
    shown = tips(layer=("Layer", ""), effect=("Settled", ".1%"), low=("95% from", ".1%"), high=("to", ".1%"))
    line = alt.Chart().mark_line(color=PALETTE[0]).encode(across, up, tooltip=shown)
    caption = (
        "The share of held-out contests whose winner is ahead of the loser, by the logit lens, at this layer and at "
        "every later one, with a 95% band. A winner that is the commoner word often leads from the start."
    )
    return figure("Where contests are settled", caption, data, band, line)


def both_ways(study: Run) -> Figure | None:
    """Each of the user's columns' wins by group: unsteered, and steered towards it."""
    if (table := study.tables.get("named_sides")) is None:
        return None
    names = {NONE: "unsteered", RANDOM: "random directions", RIVAL: "steered towards it"}
    shown = table["axis"].isin(list(names)) & (table["went"] != NEITHER)
    data = table[shown & ((table["towards"] == "") | (table["towards"] == table["went"]))]
    data = data.assign(push=data["axis"].map(names), row=data["group"] + " · " + data["went"])
    kinds = list(names.values())
    rows = alt.Y("row:N", sort=list(data["row"].unique()), title=None, scale=alt.Scale(paddingInner=0.4))
    marks = intervals(
        "x", "Questions that it wins", series("push", kinds), "%", y=rows, yOffset=alt.YOffset("push:N", sort=kinds)
    )
    caption = "Each column's wins on held-out questions, in all and by group, with 95% intervals."
    return figure("Steering both ways", caption, data, *marks, height=max(120, 34 * data["row"].nunique()))
