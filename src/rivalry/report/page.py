"""A study's report.html and figure files."""

from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from rivalry.report import wording
from rivalry.report.figures import as_svg, save_figure, study_figures
from rivalry.results import REPORT, Study
from rivalry.storage import write_bytes


def _show(value: Any, form: str = "") -> str:
    return "–" if pd.isna(value) else format(value, form)


def render(template: str, **context: Any) -> bytes:
    environment = Environment(
        loader=PackageLoader("rivalry.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["show"] = _show
    return environment.get_template(template).render(context).encode()


def write_report(study: Study) -> Path:
    figures = study_figures(study)
    drawings = {name: as_svg(figure) for name, figure in figures.items()}
    for name, svg in drawings.items():
        save_figure(svg, study.folder / "figures" / name)
    page = render(
        "study.html",
        study=study,
        figures=figures,
        drawings=drawings,
        overview=wording.overview(study),
        paper=wording.published_results(study),
    )
    write_bytes(study.folder / REPORT, page)
    return study.folder / REPORT
