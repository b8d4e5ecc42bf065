"""Results as sentences, the same in the terminal and on the page."""

from typing import Any

from rivalry.results.run import Run


def overview(study: Run) -> str:
    checks, health = study.summary["checks"], study.tables["health"]
    accuracy = "with no gold answers" if checks["accuracy"] is None else f"{checks['accuracy']:.1%} answered right"
    unexplained, active = health["unexplained_variance"].astype(float), health["active_per_prompt"]
    return (
        f"{len(study.questions):,} questions, {accuracy}. On them the SAEs have {active.mean():.0f} active features, "
        f"and leave {unexplained.min():.0%} to {unexplained.max():.0%} of the variance unexplained."
    )


def published_results(study: Run) -> dict[str, str]:
    wordings = {"rivalry": _rivalry, "steering": _steering, "prediction": _prediction}
    return {
        name: f"Not run: {values['skipped']}." if "skipped" in values else wordings[name](values)
        for name, values in study.summary["published"].items()
    }


def _rivalry(values: dict[str, Any]) -> str:
    layers = ", ".join(map(str, values["significant_layers"])) or "none"
    return f"The gap peaks at layer {values['peak_layer']} ({values['peak_gap']:+.3f}). Layers that its test calls significant: {layers}."


def _steering(values: dict[str, Any]) -> str:
    rates = min(values["flip_rates"], key=lambda row: row["multiplier"])
    return (
        f"At multiplier {rates['multiplier']:g}, rivalry axes flip {rates['rivalry']:.1%} of texts and random "
        f"directions {rates['random']:.1%}; rivalry leads in {rates['pairs_ahead']} of {values['pairs']} pairs."
    )


def _prediction(values: dict[str, Any]) -> str:
    auroc = values["auroc"]
    return f"AUROC is {auroc['minus rivalry']:.3f} for minus the rivalry score, and {auroc['softmax confidence']:.3f} for softmax confidence."


def terminal_summary(study: Run) -> str:
    lines = [study.title, overview(study), "", "Verdicts"]
    for verdict in study.verdicts:
        lines += [f"  {verdict['claim']}: {verdict['verdict'].upper()}", f"    {verdict['detail']}"]
    if doubts := study.summary["doubts"]:
        lines += ["", "Reasons for doubt", *(f"  {doubt}" for doubt in doubts)]
    lines += ["", "The paper's method, for comparison only"]
    return "\n".join(lines + [f"  {n}. {text}" for n, text in enumerate(published_results(study).values(), 1)])
