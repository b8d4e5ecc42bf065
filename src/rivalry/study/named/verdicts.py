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
    detail = (
        f"At layer {choice['layer']}, the loser's features were more active than a bystander's in "
        f"{values['loser']['effect']:.0%} of {values['contests']:,} held-out contests, and less active in "
        f"{values['bystander']['effect']:.0%}: {in_points(values['difference'])}.{by_seed(values['spread'])}"
    )
    return tested(_FIRES, values["difference"], values["spread"], choice["layer"], detail)


def steering(values: NamedSteering, choice: Choice) -> Verdict:
    """Against a bystander's axis, or against random directions where there is no third answer."""
    wins = {axis: f"{share['effect']:.0%}" for axis, share in values["loser_wins"].items()}
    own, by_chance = choice["basis"] == "own contests", f"{wins[RANDOM]} by random directions"
    without_sae = f"the unembedding difference gave {wins[UNEMBEDDING]}"
    if MEAN_STATES in wins:
        without_sae += f", and the difference of mean states {wins[MEAN_STATES]}"
    control = f"{wins[BYSTANDER]} by a bystander's axis" if BYSTANDER in wins else by_chance
    detail = (
        f"At layer {choice['layer']}, the axis between two answers' features made the loser win {wins[RIVAL]} of "
        f"{values['contests']:,} held-out contests, against {control}: {in_points(values['difference'])}."
        f"{by_seed(values['spread'])} Random directions changed {values['changed_by_random']['effect']:.0%} of answers. With no SAE, {without_sae}."
    )
    if own:
        detail += (
            " Too few answers recur, so these features come from each prompt's own gradient, and may serve it alone."
        )
    return tested(_STEERS + " (own contests)" * own, values["difference"], values["spread"], choice["layer"], detail)


def both_untested(reason: str) -> list[Verdict]:
    """For a study with too few contests."""
    return [untested(claim, Skipped(skipped=reason, too_small=True)) for claim in (_FIRES, _STEERS)]
