"""A reading detector's judgement, and an evaluation, for the terminal."""

from typing import Any

from rich.console import Console
from rich.text import Text

from rivalry.errors import printable
from rivalry.results.evaluation import AtThreshold, Evaluation, Figures

_MEANINGS = {"correct": "the response is good", "supported": "its conversation supports the response"}
_SHOWN_BEFORE = 50


def describe_reading(judgement: dict[str, Any], console: Console) -> Text:
    """`judgement` is as JSON has it. Where there are no colours, brackets mark the spans."""
    response, spans = judgement["answer"], judgement["spans"]
    opening, closing = ("", "") if console.color_system else ("[[", "]]")
    text, done = Text(), 0
    for span in spans:
        text.append(_shown(response[done : span["start"]]))
        text.append(opening + _shown(span["text"]) + closing, "bold underline red")
        done = span["end"]
    lines = [
        _shown(response[done:]).rstrip(),
        "",
        f"Probability that {_MEANINGS[judgement['predicts']]}: {judgement['p_correct']:.2f}",
        f"Abstain: {'yes. ' + judgement['reason'] if judgement['abstain'] else 'no'}",
    ]
    if passed_over := judgement["tokens_passed_over"]:
        lines.append(f"The conversation is long: {passed_over:,} of its tokens were searched, and not read closely.")
    lines += ["", "Spans, each with the probability that it is wrong:"] * bool(spans)
    for span in spans:
        place = f"{span['field']!r}" if span["field"] else f"{span['start']}-{span['end']}"
        lines.append(f"  {span['p_wrong']:.2f}  {place}  {span['text']!r:.100}")
    if judgement["explanation"]:
        written, favoured = judgement["explanation"]
        before = response[: written["start"]][-_SHOWN_BEFORE:]
        lines += ["", f"The contest in the worst span, {f'after {before!r}' if before else 'at the start'}:"]
        lines += [
            f"  {side:<20}{each['answer']!r} (the observer's probability {each['probability']:.2g})"
            for side, each in (("Written:", written), ("The sources favour:", favoured))
        ]
    return text.append("\n".join(lines))


def _shown(text: str) -> str:
    return printable(text.replace("\r\n", "\n"))


def describe_evaluation(found: Evaluation) -> str:
    """The whole file, then by threshold, then by group."""
    unjudged = f" {found.unjudged:,} could not be judged, and count as not answered." if found.unjudged else ""
    own = found.decisions.threshold
    figures = {
        "AUROC": _figure(found.auroc, found.auroc_interval),
        "AUROC within groups": found.groups and _figure(found.auroc_within_groups),
        f"AUROC of {found.baseline} alone": _figure(found.baseline_auroc),
        "Calibration error": _figure(found.calibration_error, found.calibration_error_interval),
        "F1 for bad responses": _figure(found.f1, found.f1_interval),
        "F1 for bad characters": found.span_f1 is not None and _figure(found.span_f1, found.span_f1_interval),
    }
    thresholds = [(f"{each.threshold:g}", *_decisions(each)) for each in found.thresholds if each.threshold != own]
    thresholds.append((f"{own:.3g} (in use)" if own else "none (in use)", *_decisions(found.decisions)))
    groups = [_group(name, each) for name, each in found.groups.items()]
    parts = [
        f"{found.responses:,} responses of {found.file}, of which {found.share_good:.1%} are good.{unjudged} Intervals are 95%.",
        _aligned([(name, figure) for name, figure in figures.items() if figure]),
        _aligned([("Threshold", "Answered", "Bad among those"), *sorted(thresholds)]),
        groups and _aligned([("Group", "Responses", "Good", "AUROC", "Answered", "Bad among those"), *groups]),
    ]
    return "\n\n".join(part for part in parts if part)


def _group(name: str, each: Figures) -> tuple[str, ...]:
    ranking = _figure(each.auroc, each.auroc_interval)
    return repr(name[:40]), f"{each.responses:,}", f"{each.share_good:.0%}", ranking, *_decisions(each.decisions)


def _decisions(at: AtThreshold) -> tuple[str, str]:
    return _figure(at.share_answered, at.share_answered_interval, ".1%"), _figure(at.error, at.error_interval, ".1%")


def _figure(value: float | None, interval: tuple[float, float] | None = None, form: str = ".3f") -> str:
    if value is None:
        return "-"
    return f"{value:{form}} ({interval[0]:{form}} to {interval[1]:{form}})" if interval else f"{value:{form}}"


def _aligned(rows: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
