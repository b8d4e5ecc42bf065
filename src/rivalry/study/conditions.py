"""The two conditions of the controlled analysis, balanced so that they differ in nothing else that we can see."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rivalry.errors import RivalryError
from rivalry.settings.study import Balance
from rivalry.stats.groups import balanced_thirds, codes, pool_rare
from rivalry.study.contrast import Contrast

FEWEST_A_SIDE = 20
_FEWEST_WITH_AN_OPENING = 5


class Conditions(NamedTuple):
    """A value for each question."""

    sides: np.ndarray
    """1 is uncertain, -1 certain, and 0 neither."""
    groups: np.ndarray
    strata: np.ndarray
    """Parts of groups. Each gives both sides equally many questions."""


def group_codes(groups: Sequence[str], named: bool) -> np.ndarray:
    """Groups that the file has `named` are never pooled: that would let their templates back into the tests."""
    found = codes(groups, len(groups))
    return found if named else pool_rare(found, _FEWEST_WITH_AN_OPENING)


def balance(scores: np.ndarray, groups: np.ndarray, lengths: np.ndarray, on: Balance, contrast: bool) -> Conditions:
    """The top and bottom thirds of entropy, or a contrast's two sides."""
    groups = np.zeros_like(groups) if on == "none" else groups
    lengths = lengths if on == "group-and-length" else np.zeros_like(lengths)
    sides, strata = balanced_thirds(scores, groups, lengths, 1 / 2 if contrast else 1 / 3)
    return Conditions(sides, groups, strata)


def check_contrast(contrast: Contrast, sides: np.ndarray, groups: np.ndarray, lengths: np.ndarray, on: Balance) -> None:
    """Refuse a contrast that has enough questions, but would lose them to balancing."""

    def a_side(on: Balance) -> int:
        return int((balance(sides, groups, lengths, on, contrast=True).sides > 0).sum())

    if a_side(on) >= FEWEST_A_SIDE or a_side("none") < 2 * FEWEST_A_SIDE:
        return
    if a_side("group") >= FEWEST_A_SIDE:
        medians = " and ".join(f"{np.median(lengths[sides == side]):.0f}" for side in (1, 0))
        cause, mend = f"length ({medians} tokens at the median)", "Give both sides prompts of like length"
        option = "group"
    else:
        cause, mend, option = "group", "Name a --group-column whose groups hold both sides", "none"
    raise RivalryError(
        f"The two sides of {contrast} differ in {cause}, so balancing would leave {2 * a_side(on)} of "
        f"{len(sides):,} questions, and the test needs {2 * FEWEST_A_SIDE}. {mend}, or compare them as they are with "
        f"--balance {option}. A gap may then come from that difference alone."
    )
