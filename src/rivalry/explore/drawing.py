"""The page and its parts, as HTML. The parts that a notebook also shows come from the report's templates."""

from dataclasses import replace
from html import escape

import numpy as np

from rivalry.errors import printable
from rivalry.explore.examples import BATCH, BATCHES, Examples
from rivalry.explore.meanings import meanings
from rivalry.explore.requests import LARGEST_FACTOR, STRONGEST, Move
from rivalry.explore.scene import STRENGTHS, Scene
from rivalry.explore.steering import Outcome, prompt_ids
from rivalry.report import contest_view
from rivalry.report.page import render
from rivalry.results.contest import ContestResult

Parts = dict[str, str]
"""By the id of the element that each fills."""


def page() -> str:
    """It holds no data, so it can be served before a key is given."""
    return _render("explore.html")


def contest_parts(scene: Scene) -> Parts:
    html = _render(
        "scene.html",
        contest=scene.contest,
        ways=scene.ways,
        meanings=meanings(scene.subject, scene.contest),
        prompt_end=len(prompt_ids(scene.contest)) - 1,
        largest=LARGEST_FACTOR,
        batches=BATCHES,
    )
    return {"scene": html}


def outcome_parts(scene: Scene, move: Move) -> Parts:
    outcome = scene.outcome(move)
    steered, before = _steered(scene, outcome)
    context = {"contest": steered, "before": before, "text": outcome.text, "text_before": scene.unmoved.text}
    parts = {name: _render(f"{name}.html", **context) for name in ("score", "answers")}
    return parts | {"python": escape(scene.python(move))}


def layer_parts(scene: Scene, move: Move) -> Parts:
    outcome = scene.outcome(move)
    steered, before = _steered(scene, outcome)
    return {"layers": _render("layers.html", contest=replace(steered, by_layer=outcome.by_layer), before=before)}


def curve_parts(scene: Scene, move: Move) -> Parts:
    probabilities = scene.curve(move)
    top = max(probabilities.max(), 1e-300)
    html = _render(
        "curve.html",
        contest=scene.contest,
        points=list(zip(STRENGTHS, probabilities, strict=True)),
        top=top,
        turn=_turn(probabilities),
    )
    return {"curve": html}


def example_parts(scene: Scene, examples: Examples, batches: int) -> Parts:
    total, parts = len(examples.prompts), {}
    read, source = (
        min(batches * BATCH, total),
        "of the run's questions" if scene.subject.study else "built-in questions",
    )
    for row in scene.contest.features.itertuples():
        found = examples.strongest(row.layer, row.feature, read)
        html = _render("examples.html", examples=found, side=int(row.push < 0), read=read, total=total, source=source)
        parts[f"examples-{row.layer}-{row.feature}-{row.position}"] = html
    return parts


def _render(template: str, **context: object) -> str:
    return printable(render(template, "rivalry.explore", view=contest_view, strongest=STRONGEST, **context))


def _steered(scene: Scene, outcome: Outcome) -> tuple[ContestResult, ContestResult | None]:
    """The contest with the outcome's figures, and as it was before, if it has been moved."""
    before = scene.contest
    answers = [replace(each, probability=p) for each, p in zip(before.answers, outcome.probabilities, strict=True)]
    return replace(before, answers=answers, lead=outcome.lead), None if outcome is scene.unmoved else before


def _turn(probabilities: np.ndarray) -> float | None:
    """The strength nearest to 0 at which the two are equally likely, with the lead taken as linear between points."""
    leads = np.log(probabilities.clip(min=1e-300)) @ [1, -1]
    places = np.flatnonzero((leads[:-1] > 0) != (leads[1:] > 0))
    turns = STRENGTHS[places] + np.diff(STRENGTHS)[places] * leads[places] / (leads[places] - leads[places + 1])
    return min(turns, key=abs, default=None)
