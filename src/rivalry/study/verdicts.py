"""Each of the paper's three claims, judged by one test that was fixed beforehand."""

from typing import Any

from rivalry.stats.excess import LEVEL
from rivalry.study.contrast import Contrast

Values = dict[str, Any]


def judge(rivalry: Values, steering: Values, prediction: Values, contrast: Contrast | None) -> list[Values]:
    subject = f"Questions with {contrast}" if contrast else "Uncertain questions"
    claims = [
        (f"{subject} have more rivalry", rivalry, _rivalry),
        ("Rivalry axes change answers", steering, _steering),
        ("Rivalry predicts a wrong answer", prediction, _prediction),
    ]
    return [
        {"claim": claim} | (_untested(values["skipped"]) if "skipped" in values else describe(values))
        for claim, values, describe in claims
    ]


def _verdict(estimate: Values, null: float, layer: int, detail: str) -> Values:
    significant = estimate["p_value"] <= LEVEL
    verdict = ("supported" if estimate["effect"] > null else "contradicted") if significant else "not shown"
    figures = {name: estimate[name] for name in ("effect", "low", "high", "p_value")}
    return {"verdict": verdict, "tested": True, "null": null, "layer": layer, "detail": detail} | figures


def _untested(reason: str) -> Values:
    figures = dict.fromkeys(("null", "layer", "effect", "low", "high", "p_value"))
    return {"verdict": "not shown", "tested": False, "detail": f"This run is too small to tell: {reason}."} | figures


def _rivalry(values: Values) -> Values:
    test = values["clearest"]
    detail = (
        f"The gap in excess rivalry is clearest at layer {test['layer']}: {test['gap']:+.3f} "
        f"({test['low']:+.3f} to {test['high']:+.3f}), p = {test['p_value']:.3f} after correction over layers. "
        f"There this run would find a gap of {test['detectable_gap']:.3f} four times in five."
    )
    control = values["clearest_random"]
    if test["p_value"] <= LEVEL and control["p_value"] <= LEVEL and control["gap"] * test["gap"] > 0:
        detail += " A random dictionary shows such a gap too, so it may not be particular to SAE features."
    return _verdict(test | {"effect": test["gap"]}, 0.0, test["layer"], detail)


def _steering(values: Values) -> Values:
    test, changed = values["against_matched"], values["changed"]
    detail = (
        f"At layer {values['layer']}, rival axes changed {changed['rival']:.1%} of answers and matched non-rival axes "
        f"{changed['matched']:.1%}: {100 * test['effect']:+.1f} points ({100 * test['low']:+.1f} to "
        f"{100 * test['high']:+.1f}), p = {test['p_value']:.3f}."
    )
    return _verdict(test, 0.0, values["layer"], detail)


def _prediction(values: Values) -> Values:
    test, added = values["within_groups"], values["added_to_softmax"]["within groups"]
    detail = (
        f"At layer {values['layer']}, its AUROC within groups is {test['effect']:.3f} ({test['low']:.3f} to "
        f"{test['high']:.3f}), p = {test['p_value']:.3f}. It adds {added['effect']:+.3f} "
        f"({added['low']:+.3f} to {added['high']:+.3f}) to softmax confidence."
    )
    return _verdict(test, 0.5, values["layer"], detail)
