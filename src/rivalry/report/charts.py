"""The parts that every figure is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import altair as alt
import pandas as pd

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"]
GREY = "#6B7280"
_SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-left"]
UNIT = alt.Scale(domain=[0, 1])
WIDTH, HEIGHT = 420, 250


@dataclass(frozen=True)
class Figure:
    """A chart, with the data that it draws."""

    title: str
    caption: str
    """How to read it."""
    data: pd.DataFrame
    chart: alt.LayerChart

    @cached_property
    def spec(self) -> dict[str, Any]:
        """The chart in Vega-Lite."""
        with alt.data_transformers.enable("default", max_rows=None):
            return self.chart.to_dict(validate=False)


def figure(title: str, caption: str, data: pd.DataFrame, *layers: alt.Chart, height: int = HEIGHT) -> Figure:
    """Marks laid over one another, in the report's style."""
    chart = (
        alt.layer(*layers, data=data)
        .properties(width=WIDTH, height=height)
        .configure(
            font="Liberation Sans, Arial, Helvetica, sans-serif",
            background="white",
            tooltipFormat={"numberFormat": ".3~f"},
        )
        .configure_view(stroke=None)
        .configure_axis(
            gridColor="#EEF0F3", labelFontSize=11, titleFontSize=12, titleFontWeight="normal", labelLimit=170
        )
        .configure_legend(orient="top", labelFontSize=12, titleFontWeight="normal", titleOrient="left", labelLimit=400)
    )
    return Figure(title, caption, data, chart)


def colour(field: str, values: Sequence[Any], title: str | None = None, **legend: Any) -> alt.Color:
    """A colour for each of a field's `values`, in their order."""
    scale = alt.Scale(domain=list(values), range=PALETTE)
    return alt.Color(f"{field}:N", scale=scale, legend=alt.Legend(title=title, **legend))


def series(field: str, values: Sequence[Any], title: str | None = None, **legend: Any) -> dict[str, Any]:
    """Colour and shape together, so that a series survives printing in grey."""
    shape = alt.Shape(
        f"{field}:N", scale=alt.Scale(domain=list(values), range=_SHAPES), legend=alt.Legend(title=title, **legend)
    )
    return {"color": colour(field, values, title, **legend), "shape": shape}


def points(size: int = 60) -> alt.Chart:
    """Filled points that show their values under the pointer."""
    return alt.Chart().mark_point(filled=True, size=size, opacity=0.9, tooltip=True)


def tips(**fields: tuple[str, str]) -> list[alt.Tooltip]:
    """For each field, its title and its number format. Text has no format."""
    return [
        alt.Tooltip(f"{field}:Q", title=title, format=form) if form else alt.Tooltip(f"{field}:N", title=title)
        for field, (title, form) in fields.items()
    ]


def reference(**position: float) -> alt.Chart:
    """A dashed line at a fixed x or y."""
    line = alt.Chart(pd.DataFrame([position])).mark_rule(color=GREY, strokeDash=[4, 3])
    return line.encode(**{axis: f"{axis}:Q" for axis in position})


def diagonal() -> alt.Chart:
    """A dashed line from (0, 0) to (1, 1)."""
    corners = pd.DataFrame({"x": [0, 1], "y": [0, 1]})
    return alt.Chart(corners).mark_line(color=GREY, strokeDash=[4, 3], strokeWidth=1).encode(x="x:Q", y="y:Q")


def roc_lines(signals: Sequence[str]) -> alt.Chart:
    """An ROC curve for each signal."""
    return (
        alt.Chart()
        .mark_line()
        .encode(
            alt.X("false_positive_rate:Q", title="False positive rate", scale=UNIT),
            alt.Y("true_positive_rate:Q", title="True positive rate", scale=UNIT),
            colour("signal", signals),
            order="true_positive_rate:Q",
            tooltip=tips(
                signal=("Signal", ""),
                false_positive_rate=("False positive rate", ".3f"),
                true_positive_rate=("True positive rate", ".3f"),
            ),
        )
    )


def layer_axis() -> alt.X:
    """Layers along x, evenly spaced."""
    return alt.X("layer:O", title="Layer", axis=alt.Axis(labelAngle=0))


def intervals(along: str, title: str, style: dict[str, Any], axis_format: str = "~f", **across: Any) -> list[alt.Chart]:
    """Points at `effect` with lines from `low` to `high`, along the axis "x" or "y"."""
    channel = alt.X if along == "x" else alt.Y
    options: dict[str, Any] = {
        "title": title,
        "scale": alt.Scale(zero=False),
        "axis": alt.Axis(format=axis_format, tickCount=6),
    }
    span: dict[str, Any] = {along: channel("low:Q", **options), f"{along}2": "high:Q"}
    lines = alt.Chart().mark_rule(strokeWidth=2).encode(**span, **across, color=style["color"])
    centre: dict[str, Any] = {along: channel("effect:Q", **options)}
    fields = [each.shorthand for each in [*across.values(), style["color"]] if hasattr(each, "shorthand")]
    kinds = dict(field.split(":") for field in fields)
    names = {name: (name.capitalize(), ".3~f" if kind == "Q" else "") for name, kind in kinds.items()}
    form = ".1%" if "%" in axis_format else ".3f"
    shown = tips(**names, effect=(title, form), low=("95% from", form), high=("to", form))
    return [lines, points().encode(**centre, **across, **style, tooltip=shown)]
