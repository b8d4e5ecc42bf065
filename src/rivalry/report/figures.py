"""Which figures a study has, and their files."""

from collections.abc import Callable
from pathlib import Path

import vl_convert

from rivalry.report import controlled_figures as controlled
from rivalry.report import published_figures as published
from rivalry.report.charts import Figure
from rivalry.results import Study
from rivalry.storage import write_bytes

FIGURES: dict[str, Callable[[Study], Figure | None]] = {
    "entropy_histogram": published.entropy_histogram,
    "paper_1_rivalry_by_layer": published.rivalry_by_layer,
    "paper_2_significance": published.significance,
    "paper_3_flip_rates": published.flip_rates,
    "paper_4_roc": published.roc,
    "paper_5_calibration": published.calibration,
    "paper_6_gap_against_strength": published.gap_against_strength,
    "controlled_1_excess_gap": controlled.excess_gap,
    "controlled_2_changed_answers": controlled.changed_answers,
    "controlled_3_signals": controlled.signals,
    "pair_properties": controlled.pair_properties,
}


def study_figures(study: Study) -> dict[str, Figure]:
    return {name: figure for name, draw in FIGURES.items() if (figure := draw(study))}


def as_svg(figure: Figure) -> str:
    return vl_convert.vegalite_to_svg(figure.chart.to_dict(validate=False))


def save_figure(svg: str, stem: Path) -> None:
    write_bytes(stem.with_suffix(".svg"), svg.encode())
    write_bytes(stem.with_suffix(".png"), vl_convert.svg_to_png(svg, scale=3))
    write_bytes(stem.with_suffix(".pdf"), vl_convert.svg_to_pdf(svg))
