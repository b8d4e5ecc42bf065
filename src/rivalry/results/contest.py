"""The contest between two answers to one text, as a value."""

from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Continuation:
    """An answer that may follow a text."""

    text: str
    token_ids: tuple[int, ...]
    probability: float
    """Of all its tokens together."""


@dataclass(frozen=True, eq=False)
class ContestResult:
    """The first two of `answers` compete. A positive lead or push favours the first."""

    text: str
    token_ids: list[int]
    """The text's, and then those that open both answers. A position is a place in this list."""
    tokens: list[str]
    answers: list[Continuation]
    lead: float
    """log P(first answer) - log P(second)."""
    by_layer: pd.DataFrame
    """layer, lead: the lead if the answers were chosen between by that block's output, through a logit lens."""
    features: pd.DataFrame
    """layer, position, feature, activation, push, and the token there. A push is the lead that is lost when that
    feature alone is removed at that position. `estimate` is the same by gradient, and `promotes` lists words."""
    saes: pd.DataFrame
    """layer, unexplained_variance, describes_text, lead_in_features, lead_in_error: a row for each SAE."""
    notes: list[str]

    def features_for(self, side: int) -> pd.DataFrame:
        """Those that push for the first answer (0) or the second (1), strongest first."""
        found = self.features[self.features["push"] * (-1) ** side > 0]
        return found.sort_values("push", key=abs, ascending=False)

    def as_dict(self) -> dict[str, Any]:
        """As JSON has it."""
        tables = {name: getattr(self, name) for name in ("by_layer", "features", "saes")}
        records = {name: t.astype(object).where(t.notna(), None).to_dict("records") for name, t in tables.items()}
        return vars(self) | {"answers": list(map(asdict, self.answers))} | records
