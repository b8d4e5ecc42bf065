"""One contest on the page: its axes, what a move does to it, and the Python that repeats that."""

from collections.abc import Callable
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from rivalry.api.contest import explain, spaced_if_likelier
from rivalry.engine.interventions import Clamp, Intervention
from rivalry.engine.records import Text
from rivalry.errors import RivalryError
from rivalry.explore.axes import Axis, answer_features, feature_axis, gradient_axis, study_axis
from rivalry.explore.requests import STRONGEST, Move, Typed
from rivalry.explore.steering import Outcome, steer, sweep
from rivalry.explore.subject import Subject
from rivalry.inputs.sae_corpus import spread_layers
from rivalry.settings.explore import ExploreOptions

STRENGTHS = np.linspace(-STRONGEST, STRONGEST, 21)
_KEPT_OUTCOMES = 256


class Way(NamedTuple):
    """An axis that may be chosen."""

    title: str
    axis: Callable[[], Axis]
    python: str


class Scene:
    def __init__(self, subject: Subject, options: ExploreOptions, typed: Typed) -> None:
        self.subject, self._count = subject, options.count
        self._text = _text(subject, typed)
        (prompt,) = subject.model.encode([self._text])
        if len(prompt) > options.max_prompt_tokens:
            raise RivalryError(
                f"The prompt has {len(prompt):,} tokens, and this page takes {options.max_prompt_tokens:,}. "
                "Shorten it, or raise --max-prompt-tokens."
            )
        sizes = [len(subject.model.encode([each])[0]) for each in (typed.first, typed.second) if each.strip()]
        if (longest := max(sizes, default=0)) > options.max_prompt_tokens:
            raise RivalryError(
                f"An answer has {longest:,} tokens, and this page takes {options.max_prompt_tokens:,}. Shorten it."
            )
        self._answers = _answers(subject, prompt, typed)
        self.contest = explain(subject.model, self._text, subject.saes, self._answers, count=options.count)
        self.outcome = lru_cache(_KEPT_OUTCOMES)(self._outcome)

    @cached_property
    def unmoved(self) -> Outcome:
        return steer(self.subject.model, self.contest)

    @cached_property
    def ways(self) -> dict[str, Way]:
        """By name, the likeliest to be wanted first. An axis is computed when it is first used."""
        subject, contest, ways = self.subject, self.contest, {}

        def offer(
            kind: str, title: str, layer: int, make: Callable[..., Axis], arguments: str, *values: object
        ) -> None:
            axis = cache(partial(make, subject.model, contest, *values))
            ways[f"{kind}-{layer}"] = Way(
                f"{title}, layer {layer}", axis, f"{make.__name__}(model, contest, {arguments})"
            )

        described = contest.saes.loc[contest.saes["describes_text"].astype(bool), "layer"]
        for layer in sorted(described, reverse=True):
            offer("features", "Active features", layer, feature_axis, f"saes[{layer}]", subject.saes[layer])
        for layer, sae in sorted(subject.saes.items(), reverse=True):
            if subject.study and answer_features(subject.study, contest, layer) is not None:
                offer("study", "The study's features", layer, study_axis, f"saes[{layer}], study", sae, subject.study)
        for layer in sorted(subject.saes or spread_layers(subject.model.depth), reverse=True):
            offer("gradient", "The gradient", layer, gradient_axis, str(layer), layer)
        return ways

    def _outcome(self, move: Move) -> Outcome:
        pushes = [self._way(move).axis().at(move.strength)] if move.strength else []
        interventions: list[Intervention] = [*self._clamps(move), *pushes]
        return steer(self.subject.model, self.contest, interventions) if interventions else self.unmoved

    def curve(self, move: Move) -> np.ndarray:
        """[STRENGTHS, 2]: the two probabilities along the move's axis, with its features scaled."""
        axis, clamps = self._way(move).axis(), self._clamps(move)
        return sweep(self.subject.model, self.contest, [[*clamps, axis.at(strength)] for strength in STRENGTHS])

    def python(self, move: Move) -> str:
        """A whole script. Users' text gets into it through `repr` alone."""
        steps = [
            f"    rivalry.Clamp(saes[{each.layer}], {each.feature}, {each.value:.7g}, positions={each.positions}),"
            for each in self._clamps(move)
        ]
        steps += [f"    explore.{self._way(move).python}.at({move.strength:g})," for _ in range(bool(move.strength))]
        answers = f", answers={self._answers!r}" if self._answers else ""
        lines = [
            "import rivalry\nfrom rivalry import explore\n",
            *self.subject.loading,
            f"\ntext = {self._text!r}",
            f"contest = rivalry.explain(model, text, saes{answers}, count={self._count})",
            *(["interventions = [", *steps, "]"] if steps else ["interventions = []"]),
            "outcome = explore.steer(model, contest, interventions)",
            "print(contest)\nprint(outcome.probabilities, outcome.lead, repr(outcome.text))\n",
        ]
        return "\n".join(lines)

    def _way(self, move: Move) -> Way:
        if move.axis and move.axis not in self.ways:
            raise RivalryError(f"This contest has no axis {move.axis!r:.40}. Choose another, or reset the page.")
        return self.ways[move.axis or next(iter(self.ways))]

    def _clamps(self, move: Move) -> list[Clamp]:
        named = {(row.layer, row.feature, row.position): row.activation for row in self.contest.features.itertuples()}
        clamps = []
        for each in move.scalings:
            if (activation := named.get((each.layer, each.feature, each.position))) is None:
                raise RivalryError(
                    f"This contest names no feature {each.layer}/{each.feature} at position {each.position}. Reset the page."
                )
            clamps.append(Clamp(self.subject.saes[each.layer], each.feature, each.factor * activation, [each.position]))
        return clamps


def _text(subject: Subject, typed: Typed) -> Text:
    if not typed.text.strip():
        raise RivalryError("Type a prompt first.")
    if typed.form == "chat":
        return [{"role": "user", "content": typed.text}]
    return subject.model.render(typed.text.strip()) if typed.form == "question" else typed.text.rstrip(" ")


def _answers(subject: Subject, prompt: list[int], typed: Typed) -> tuple[str, ...] | None:
    """Nobody types the space before an answer, so it is added where the model expects one."""
    given = tuple(each for each in (typed.first, typed.second) if each.strip())
    if len(given) == 1:
        raise RivalryError("Name both answers, or leave both to the model.")
    return tuple(spaced_if_likelier(subject.model, prompt, given) or given) or None
