"""Results as sentences, the same in the terminal and on the page."""

from rivalry.errors import printable
from rivalry.report import named_wording
from rivalry.results.run import Run
from rivalry.results.summary import PublishedPrediction, PublishedRivalry, PublishedSteering, Skipped
from rivalry.results.verdict import Verdict


def count_questions(count: int) -> str:
    """As in "1 question" and "2,000 questions"."""
    return f"{count:,} question{'' if count == 1 else 's'}"


def unexplained_variances(study: Run) -> list[float]:
    """For each layer that has a variance to explain. With one question, none has."""
    return [share for layer in study.summary["health"] if (share := layer["unexplained_variance"]) is not None]


def overview(study: Run) -> str:
    """The questions, the model's accuracy and the SAEs' health."""
    accuracy, active = study.summary["checks"]["accuracy"], study.tables["health"]["active_per_prompt"].mean()
    graded = "with no gold answers" if accuracy is None else f"{accuracy:.1%} answered right"
    health = f"The SAEs have {active:.0f} active features a prompt"
    if shares := unexplained_variances(study):
        span = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (min(shares), max(shares))))
        health += f", and leave {span} of the variance unexplained"
    return f"{count_questions(len(study.questions))}, {graded}. {health}."


def published_results(study: Run) -> dict[str, str]:
    """A sentence or two for each of the paper's experiments."""
    published = study.summary["published"]
    return {
        "rivalry": _rivalry(published["rivalry"]),
        "steering": _steering(published["steering"]),
        "prediction": _prediction(published["prediction"]),
    }


def _rivalry(values: PublishedRivalry) -> str:
    if "skipped" in values:
        return f"Not run: {values['skipped']}."
    layers = ", ".join(map(str, values["significant_layers"])) or "none"
    return f"The gap peaks at layer {values['peak_layer']} ({values['peak_gap']:+z.3f}). Layers that its test calls significant: {layers}."


def _steering(values: PublishedSteering | Skipped) -> str:
    if "skipped" in values:
        return f"Not run: {values['skipped']}."
    rates = min(values["flip_rates"], key=lambda row: row["multiplier"])
    return (
        f"At multiplier {rates['multiplier']:g}, rivalry axes flip {rates['rivalry']:.1%} of texts and random "
        f"directions {rates['random']:.1%}; rivalry leads in {rates['pairs_ahead']} of {values['pairs']} pairs."
    )


def _prediction(values: PublishedPrediction | Skipped) -> str:
    if "skipped" in values:
        return f"Not run: {values['skipped']}."
    auroc = values["auroc"]
    return (
        f"More rivalry predicts a wrong answer at AUROC {1 - auroc['minus rivalry']:.3f}, and low softmax confidence at "
        f"{auroc['softmax confidence']:.3f}. The paper turns rivalry's direction round, which gives {auroc['minus rivalry']:.3f}."
    )


def outcome(verdict: Verdict) -> str:
    """Format 1 stored a claim that was not tested as "not shown"."""
    return verdict["verdict"] if verdict["tested"] else "not tested"


def qualification(verdict: Verdict) -> str:
    """What must stand beside the outcome, wherever that is shown. Most often nothing."""
    group = verdict.get("rests_on")
    notes = ["borderline"] * verdict.get("borderline", False) + [f'rests on the group "{group}"'] * (group is not None)
    return printable(f" ({'; '.join(notes)})") if notes else ""


def _verdict_lines(verdicts: list[Verdict]) -> list[str]:
    return [
        f"  {each['claim']}: {outcome(each).upper()}{qualification(each)}\n    {each['detail']}" for each in verdicts
    ]


def terminal_summary(study: Run) -> str:
    """What `rivalry study` prints."""
    lines = [study.title, overview(study)]
    if study.named_verdicts:
        lines += ["", "Named rivals", *(f"  {sentence}" for sentence in named_wording.findings(study))]
        lines += _verdict_lines(study.named_verdicts)
    lines += ["", "Verdicts on the paper's claims", *_verdict_lines(study.verdicts)]
    if doubts := study.summary["doubts"]:
        lines += ["", "Reasons for doubt", *(f"  {doubt}" for doubt in doubts)]
    lines += ["", "The paper's method, for comparison only"]
    return "\n".join(lines + [f"  {n}. {text}" for n, text in enumerate(published_results(study).values(), 1)])
