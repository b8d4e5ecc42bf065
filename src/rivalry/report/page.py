"""Self-contained pages, and a study's report with the files for papers beside it."""

from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import vl_convert
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from rivalry.report import exports, named_wording, wording
from rivalry.report.explorers import explorer_data, listed_pairs
from rivalry.report.figures import study_figures
from rivalry.results.run import FIGURES, LATEX, METHODS, REPORT, SPREADSHEET, Run
from rivalry.store.files import write_bytes, write_text

_EXPOSE_VEGA = "window.vegaEmbed = vegaEmbed;"


def _show(value: Any, form: str = "") -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and form.endswith("f"):
        form = form.replace(".", "z.")  # no -0.000
    return "–" if pd.isna(value) else format(value, form)


@cache  # bundling takes two seconds
def _vega() -> str:
    return vl_convert.javascript_bundle(_EXPOSE_VEGA).replace("</script", "<\\/script")


@cache
def _environment(package: str) -> Environment:
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("rivalry.report")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["show"] = _show
    environment.filters |= {each.__name__: each for each in (wording.outcome, wording.qualification)}
    return environment


def render(template: str, package: str = "rivalry.report", **context: Any) -> str:
    """A page from the package's `templates/`, which may use the report's. All that is put into it is escaped."""
    return _environment(package).get_template(template).render(context, vega=_vega)


def write_report(study: Run) -> Path:
    """Write the page, the figures and the files for papers into the study's folder. Gives the page's path."""
    figures = study_figures(study)
    latex, methods = exports.latex_table(study), exports.methods_paragraph(study)
    exports.save_figures(figures, study.folder / FIGURES)
    write_text(study.folder / LATEX, latex)
    write_text(study.folder / METHODS, f"{methods}\n")
    flat = study.questions.drop(columns=["gold", "first_words", "sampled_answers"])
    write_bytes(study.folder / SPREADSHEET, exports.as_csv(flat))
    page = render(
        "study.html",
        study=study,
        figures=figures,
        overview=wording.overview(study),
        named_findings=named_wording.findings(study),
        paper=wording.published_results(study),
        latex=latex,
        methods=methods,
        methods_in_latex=exports.escape_latex(methods),
        listed_pairs=listed_pairs(study),
        explorers=explorer_data(study),
    )
    write_text(study.folder / REPORT, page)
    return study.folder / REPORT


def notebook_summary(study: Run) -> str:
    """The verdicts, as a notebook shows them."""
    return render(
        "notebook.html", study=study, overview=wording.overview(study), findings=named_wording.findings(study)
    )
