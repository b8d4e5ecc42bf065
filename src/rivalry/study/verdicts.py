"""Each of the paper's three claims, judged by one test that was fixed beforehand."""

from rivalry.results.summary import Prediction, Rivalry, Skipped, Steering, Verdict
from rivalry.stats.bootstrap import Estimate
from rivalry.stats.excess import LEVEL
from rivalry.study.contrast import Contrast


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


def _tested(claim: str, estimate: Estimate, null: float, layer: int, detail: str) -> Verdict:
    significant = estimate["p_value"] <= LEVEL
    return Verdict(
        claim=claim,
        verdict=("supported" if estimate["effect"] > null else "contradicted") if significant else "not shown",
        tested=True,
        null=null,
        layer=layer,
        detail=detail,
        effect=estimate["effect"],
        low=estimate["low"],
        high=estimate["high"],
        p_value=estimate["p_value"],
    )


def _untested(claim: str, values: Skipped) -> Verdict:
    opening = "This run is too small to tell" if values.get("too_small") else "This run can't tell"
    return Verdict(
        claim=claim,
        verdict="not shown",
        tested=False,
        detail=f"{opening}: {values['skipped']}.",
        null=None,
        layer=None,
        effect=None,
        low=None,
        high=None,
        p_value=None,
    )


def _rivalry(claim: str, values: Rivalry | Skipped) -> Verdict:
    if "skipped" in values:
        return _untested(claim, values)
    test, control = values["clearest"], values["clearest_random"]
    detail = (
        f"The gap in excess rivalry is clearest at layer {test['layer']}: {test['gap']:+.3f} "
        f"({test['low']:+.3f} to {test['high']:+.3f}), p = {test['p_value']:.3f} after correction over layers. "
        f"There this run has 80% power for a gap of {test['detectable_gap']:.3f}."
    )
    if test["p_value"] <= LEVEL and control["p_value"] <= LEVEL and control["gap"] * test["gap"] > 0:
        detail += " A random dictionary shows such a gap too, so it may not be particular to SAE features."
    estimate = Estimate(effect=test["gap"], low=test["low"], high=test["high"], p_value=test["p_value"])
    return _tested(claim, estimate, 0.0, test["layer"], detail)


def _steering(claim: str, values: Steering | Skipped) -> Verdict:
    if "skipped" in values:
        return _untested(claim, values)
    test, changed = values["against_matched"], values["changed"]
    detail = (
        f"At layer {values['layer']}, rival axes changed {changed['rival']:.1%} of answers and matched non-rival axes "
        f"{changed['matched']:.1%}: {100 * test['effect']:+.1f} points ({100 * test['low']:+.1f} to "
        f"{100 * test['high']:+.1f}), p = {test['p_value']:.3f}."
    )
    return _tested(claim, test, 0.0, values["layer"], detail)


def _prediction(claim: str, values: Prediction | Skipped) -> Verdict:
    if "skipped" in values:
        return _untested(claim, values)
    test, confidence = values["within_groups"], values["better_confidence"]
    added = confidence["added"]["within groups"]
    detail = (
        f"At layer {values['layer']}, its AUROC within groups is {test['effect']:.3f} ({test['low']:.3f} to "
        f"{test['high']:.3f}), p = {test['p_value']:.3f}. The better of the model's two confidences, "
        f"{confidence['signal']}, has {confidence['within_groups']['effect']:.3f}, and rivalry adds "
        f"{added['effect']:+.3f} ({added['low']:+.3f} to {added['high']:+.3f}) to it."
    )
    return _tested(claim, test, 0.5, values["layer"], detail)
