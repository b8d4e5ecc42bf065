"""A finished study as its user holds it. Opening one imports neither PyTorch nor Altair."""

from pathlib import Path
from typing import TYPE_CHECKING

from rivalry.results.run import Run

if TYPE_CHECKING:
    import altair as alt

    from rivalry.sae.sae import Sae


class Study(Run):
    """A finished study: its verdicts, questions, tables, features, SAEs and charts. A notebook shows its verdicts."""

    @property
    def charts(self) -> dict[str, "alt.LayerChart"]:
        """Each figure as an Altair chart."""
        from rivalry.report.figures import study_figures

        return {name: figure.chart for name, figure in study_figures(self).items()}

    def sae(self, layer: int) -> "Sae":
        """The SAE that gave `features(layer)`, on the CPU. One whose weights have changed since is refused."""
        from rivalry.api.stored_saes import find_sae

        return find_sae(self, layer)

    def _repr_html_(self) -> str:
        from rivalry.report.page import notebook_summary

        return notebook_summary(self)

    def __repr__(self) -> str:
        return f"<Study of {self.title} in {self.folder}>"


def load_study(folder: str | Path) -> Study:
    """Open the finished study in a run folder. It loads no model."""
    return Study.read(Path(folder).expanduser())
