"""A contest, for a terminal and for a notebook. Texts are quoted, so that their spaces show."""

from collections.abc import Callable
from os.path import commonprefix

import numpy as np
import pandas as pd

from rivalry.results.contest import ContestResult

_SHOWN_ANSWERS = 5
_SHOWN_LAYERS = 16
_BAR = 16
_CONTEXT_TOKENS = 4
_TEXT_CHARACTERS = 200


def in_quotes(text: str) -> str:
    """For a page that shows the answers' spaces elsewhere."""
    return f"“{text.strip()}”"


def headline(contest: ContestResult, quote: Callable[[str], str] = repr) -> str:
    ahead, behind = (quote(each.text) for each in contest.answers[:2][:: -1 if contest.lead < 0 else 1])
    size = abs(contest.lead)
    times = f"{np.exp(size):,.{1 if size < 2.3 else 0}f}" if size < 14 else "over a million"
    return f"{ahead} leads {behind} by {size:.2f} nats: it is {times} times as likely."


def course(contest: ContestResult, quote: Callable[[str], str] = repr) -> str:
    """Where the lead turns for the last time."""
    leads, winner = contest.by_layer["lead"].to_numpy(), contest.answers[contest.lead < 0].text
    if not len(behind := np.flatnonzero((leads < 0) != (contest.lead < 0))):
        return f"{quote(winner)} is ahead at every layer."
    return f"{quote(winner)} takes the lead for good at layer {behind[-1] + 1} (the last is {len(leads) - 1})."


def sae_lines(contest: ContestResult) -> list[str]:
    if contest.saes.empty:
        return ["No SAE was given, so no features are named."]
    good, poor = (contest.saes[contest.saes["describes_text"] == wanted] for wanted in (True, False))
    lines = [
        f"Layer {row.layer}: the features alone give a lead of {row.lead_in_features:+z.2f}, and {row.lead_in_error:+z.2f} "
        f"lies in the SAE's error ({row.unexplained_variance:.0%} of the variance)."
        for row in good.itertuples()
    ]
    if len(poor):
        shares = ", ".join(f"layer {row.layer}: {_share(row.unexplained_variance)}" for row in poor.itertuples())
        subject = "No SAE describes this text" if good.empty else "The other SAEs don't describe this text"
        lines.append(f"{subject}, so they name no features. Unexplained variance: {shares}.")
    return lines


def place(contest: ContestResult, position: int) -> tuple[str, str]:
    """The text just before a token, and the token."""
    return "".join(contest.tokens[max(position - _CONTEXT_TOKENS, 0) : position]), contest.tokens[position]


def in_terminal(contest: ContestResult) -> str:
    text = contest.text if len(contest.text) <= _TEXT_CHARACTERS else f"...{contest.text[-_TEXT_CHARACTERS:]}"
    lines = [repr(text), "", headline(contest), *contest.notes, "", "Answers, with their probabilities:"]
    lines += [f"  {each.probability:8.3g}  {each.text!r}" for each in contest.answers[:_SHOWN_ANSWERS]]
    lines += ["", f"The lead by layer. {course(contest)}", *_bars(contest)]
    for side, answer in enumerate(contest.answers[:2]):
        if len(features := contest.features_for(side)):
            lines += ["", f"Features for {answer.text!r}, by the lead that is lost without each:"]
            lines += _feature_table(contest, features)
    return "\n".join([*lines, "", *sae_lines(contest)])


def in_notebook(contest: ContestResult) -> str:
    from rivalry.report.page import render  # a terminal needs no Altair

    return render(
        "contest.html",
        contest=contest,
        headline=headline(contest, in_quotes),
        course=course(contest, in_quotes),
        sae_lines=sae_lines(contest),
        place=place,
    )


def _share(unexplained: float) -> str:
    return "unknown for one token" if np.isnan(unexplained) else f"{unexplained:.0%}"


def _bars(contest: ContestResult) -> list[str]:
    leads = contest.by_layer["lead"]
    scale = _BAR / max(leads.abs().max(), 1e-9)
    shared = len(commonprefix([each.text.split(" ")[:-1] for each in contest.answers[:2]]))
    first, second = (repr(" ".join(each.text.split(" ")[shared:]))[:_BAR] for each in contest.answers[:2])
    lines = [f"  layer    lead  {second:>{_BAR}} | {first}"]
    for layer, lead in leads[::-1][:: -(-len(leads) // _SHOWN_LAYERS)][::-1].items():
        left, right = ("#" * round(max(sign * lead, 0) * scale) for sign in (-1, 1))
        lines.append(f"  {layer:5}  {lead:+6.2f}  {left:>{_BAR}} | {right}".rstrip())
    return lines


def _feature_table(contest: ContestResult, features: pd.DataFrame) -> list[str]:
    rows = [("push", "layer/feature", "position", "promotes")] + [
        (
            f"{abs(row.push):.2f}",
            f"{row.layer}/{row.feature}",
            "{} {!r}".format(row.position, "{}[{}]".format(*place(contest, row.position))[-28:]),
            ", ".join(token.strip() for token in row.promotes[:4]),
        )
        for row in features.itertuples()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
