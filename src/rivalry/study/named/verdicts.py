"""The two claims of named rivals, each judged at the layer that the choosing half picked."""

from rivalry.results.named import BYSTANDER, MEAN_STATES, RANDOM, RIVAL, UNEMBEDDING, Choice, Firing, NamedSteering
from rivalry.results.summary import Skipped
from rivalry.results.verdict import Verdict
from rivalry.study.verdicts import by_seed, in_points, tested, untested

_FIRES = "The losing answer's features fire"
_STEERS = "Steering makes the named rival win"


def firing(values: Firing | None, choice: Choice) -> Verdict:
    """With no `values`, it says why there are none."""
    if not values:
        reason = "too few answers recur" if choice["basis"] == "own contests" else "no answer can be a bystander"
        return untested(_FIRES, Skipped(skipped=reason, too_small=False))
    found = (
        f"At layer {choice['layer']}, the loser's features were more active than a bystander's in "
        f"{values['loser']['effect']:.0%} of {values['contests']:,} held-out contests, and less active in "
        f"{values['bystander']['effect']:.0%}"
    )
    return _judged(_FIRES, values, choice, found)


def steering(values: NamedSteering, choice: Choice) -> Verdict:
    """Against a bystander's axis, or against random directions where there is no third answer."""
    wins = {axis: f"{share['effect']:.0%}" for axis, share in values["loser_wins"].items()}
    own, by_chance = choice["basis"] == "own contests", f"{wins[RANDOM]} by random directions"
    without_sae = f"the unembedding difference gave {wins[UNEMBEDDING]}"
    if MEAN_STATES in wins:
        without_sae += f", and the difference of mean states {wins[MEAN_STATES]}"
    control = f"{wins[BYSTANDER]} by a bystander's axis" if BYSTANDER in wins else by_chance
    found = (
        f"At layer {choice['layer']}, the axis between two answers' features made the loser win {wins[RIVAL]} of "
        f"{values['contests']:,} held-out contests, against {control}"
    )
    rest = f" Random directions changed {values['changed_by_random']['effect']:.0%} of answers. With no SAE, {without_sae}."
    if own:
        rest += (
            " Too few answers recur, so these features come from each prompt's own gradient, and may serve it alone."
        )
    return _judged(_STEERS + " (own contests)" * own, values, choice, found, rest)


def _judged(claim: str, values: Firing | NamedSteering, choice: Choice, found: str, rest: str = "") -> Verdict:
    if not (difference := values["difference"]):
        reason = "nearly all its contests are between the same answers, so one lucky axis could decide them all"
        verdict = untested(claim, Skipped(skipped=reason, too_small=False))
        verdict["detail"] += f" {found}.{rest}"
        return verdict
    detail = f"{found}: {in_points(difference)}.{by_seed(values['spread'])}{rest}"
    return tested(claim, difference, values["spread"], choice["layer"], detail)


def both_untested(reason: str) -> list[Verdict]:
    """For a study with too few contests."""
    return [untested(claim, Skipped(skipped=reason, too_small=True)) for claim in (_FIRES, _STEERS)]
