"""Which figures a study has."""

from collections.abc import Callable

from rivalry.report import controlled_figures as controlled
from rivalry.report import named_figures as named
from rivalry.report import published_figures as published
from rivalry.report.charts import Figure
from rivalry.results.run import Run

FIGURES: dict[str, Callable[[Run], Figure | None]] = {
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
    "named_1_loser_wins": named.loser_wins,
    "named_2_loser_fires": named.loser_fires,
    "named_3_settled": named.settled,
    "named_4_both_ways": named.both_ways,
}


def study_figures(study: Run) -> dict[str, Figure]:
    """Those for which it has data, by name."""
    return {name: figure for name, draw in FIGURES.items() if (figure := draw(study))}
