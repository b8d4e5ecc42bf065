"""Each of the paper's three claims, judged by one test that was fixed beforehand."""

from statistics import NormalDist
from typing import Literal

from rivalry.results.summary import Prediction, Rivalry, Skipped, Steering
from rivalry.results.verdict import Spread, Verdict
from rivalry.stats.bootstrap import Estimate
from rivalry.stats.excess import LEVEL, POWER
from rivalry.study.contrast import Contrast

_BORDER = NormalDist().inv_cdf(POWER) / NormalDist().inv_cdf(1 - LEVEL / 2)
"""As a share of an interval's margin. If the true effect were an estimate that is this near to the line between two
verdicts, more than a fifth of new runs would fall on its other side."""


def judge(
    rivalry: Rivalry | Skipped,
    steering: Steering | Skipped,
    prediction: Prediction | Skipped,
    contrast: Contrast | None,
) -> list[Verdict]:
    """The three verdicts, in the paper's order."""
    subject = f"Questions with {contrast}" if contrast else "Uncertain questions"
    return [
        _rivalry(f"{subject} have more rivalry", rivalry),
        _steering("Rivalry axes change answers", steering),
        _prediction("Rivalry predicts a wrong answer", prediction),
    ]


def outcome(estimate: Estimate, null: float) -> Literal["supported", "contradicted", "not shown"]:
    """An effect above `null` is in the claim's direction."""
    if estimate["p_value"] <= LEVEL:
        return "supported" if estimate["effect"] > null else "contradicted"
    return "not shown"


def tested(claim: str, estimate: Estimate, spread: Spread, layer: int, detail: str, null: float = 0.0) -> Verdict:
    effect, verdict = estimate["effect"], outcome(estimate, null)
    inner = estimate["low"] if effect > null else estimate["high"]
    return Verdict(
        claim=claim,
        verdict=verdict,
        tested=True,
        null=null,
        layer=layer,
        detail=detail,
        effect=effect,
        low=estimate["low"],
        high=estimate["high"],
        p_value=estimate["p_value"],
        borderline=bool(abs(inner - null) < _BORDER * abs(effect - inner)),
        by_seed=spread["by_seed"],
        rests_on=None if verdict == "not shown" else spread["rests_on"],
    )


def untested(claim: str, values: Skipped) -> Verdict:
    """With the reason as its detail."""
    opening = "This run is too small to tell" if values.get("too_small") else "This run can't tell"
    return Verdict(
        claim=claim,
        verdict="not tested",
        tested=False,
        detail=f"{opening}: {values['skipped']}.",
        null=None,
        layer=None,
        effect=None,
        low=None,
        high=None,
        p_value=None,
        borderline=False,
        by_seed=[],
        rests_on=None,
    )


def in_points(estimate: Estimate) -> str:
    """A difference of two shares, with its interval and p-value."""
    effect, low, high = (f"{100 * each:+z.1f}" for each in (estimate["effect"], estimate["low"], estimate["high"]))
    return f"{effect} points ({low} to {high}), {_p(estimate['p_value'])}"


def by_seed(spread: Spread, form: str = "+.1f", scale: float = 100) -> str:
    """A sentence to follow a detail, where there are several seeds. By default it is in points."""
    effects = [format(scale * each, form) for each in spread["by_seed"] if each is not None]
    return f" The SAE seeds gave {', '.join(effects[:-1])} and {effects[-1]}." if len(effects) > 1 else ""


def _p(value: float) -> str:
    return f"p = {value:.3f}" if value >= 0.0005 else "p < 0.001"


def _rivalry(claim: str, values: Rivalry | Skipped) -> Verdict:
    if "skipped" in values:
        return untested(claim, values)
    test, control = values["clearest"], values["clearest_random"]
    detail = (
        f"The gap in excess rivalry is clearest at layer {test['layer']}: {test['gap']:+z.3f} "
        f"({test['low']:+z.3f} to {test['high']:+z.3f}), {_p(test['p_value'])} after correction over layers."
        f"{by_seed(values['spread'], '+.3f', 1)} There this run has 80% power for a gap of {test['detectable_gap']:.3f}."
    )
    if test["p_value"] <= LEVEL and control["p_value"] <= LEVEL and control["gap"] * test["gap"] > 0:
        detail += " A random dictionary shows such a gap too, so it may not be particular to SAE features."
    estimate = Estimate(effect=test["gap"], low=test["low"], high=test["high"], p_value=test["p_value"])
    return tested(claim, estimate, values["spread"], test["layer"], detail)


def _steering(claim: str, values: Steering | Skipped) -> Verdict:
    if "skipped" in values:
        return untested(claim, values)
    test, changed, control = values["against_matched"], values["changed"], values["positive_control"]
    passed = control["p_value"] <= LEVEL and control["effect"] > 0
    detail = (
        f"At layer {values['layer']}, where a pair fires, its axis changed {changed['rival']:.1%} of answers and a "
        f"matched non-rival's {changed['matched']:.1%}: {in_points(test)}.{by_seed(values['spread'])} The positive control "
        f"{'passed' if passed else 'failed, so the test may be too weak to show any effect'}: {in_points(control)}."
    )
    return tested(claim, test, values["spread"], values["layer"], detail)


def _prediction(claim: str, values: Prediction | Skipped) -> Verdict:
    if "skipped" in values:
        return untested(claim, values)
    test, confidence = values["within_groups"], values["better_confidence"]
    added = confidence["added"]["within groups"]
    detail = (
        f"At layer {values['layer']}, its AUROC within groups is {test['effect']:.3f} ({test['low']:.3f} to "
        f"{test['high']:.3f}), {_p(test['p_value'])}.{by_seed(values['spread'], '.3f', 1)} The better of the model's "
        f"two confidences, {confidence['signal']}, has {confidence['within_groups']['effect']:.3f}, and rivalry adds "
        f"{added['effect']:+z.3f} ({added['low']:+z.3f} to {added['high']:+z.3f}) to it."
    )
    verdict = tested(claim, test, values["spread"], values["layer"], detail, null=0.5)
    if (overturned := values["overturned_by_layer"]) > 1 - POWER:
        verdict["borderline"] = True
        verdict["detail"] += f" In {overturned:.0%} of resamples, a layer with another verdict would be chosen."
    return verdict
