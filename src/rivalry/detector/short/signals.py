"""What the output probabilities, and the answer's own words, say about an answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rivalry.questions.keys import normalise

Texts = Sequence[str] | np.ndarray


def token_statistics(table: pd.DataFrame, questions: Texts) -> np.ndarray:
    """[answers, statistics]. Stored detectors rely on this order."""
    rows = [_of_answer(said, question) for said, question in zip(table.itertuples(), questions, strict=True)]
    chances, others = (np.array(part, dtype=np.float64) for part in zip(*rows, strict=True))
    return np.hstack([np.log((chances + 1e-4) / (1 - chances.clip(max=1) + 1e-4)), others])


def _of_answer(said: Any, question: str) -> tuple[list[float], list[float]]:
    """Probabilities, which become log odds, and then the rest. The last step is the one that ended the answer."""
    chosen, entropies = said.probabilities[: said.length], said.entropies[: said.length]
    logs = np.log(chosen + 1e-9)
    margins = logs - np.log(said.runners_up[: said.length] + 1e-9)
    words, asked = normalise(said.answer).split(), set(normalise(question).split())
    echoed = sum(word in asked for word in words) / len(words) if words else 1.0
    chances = [
        chosen[0],
        chosen.prod(),
        chosen.min(),
        np.exp(logs.mean()),
        chosen[-1],
        said.probabilities[-1],
        said.first_probabilities.sum(),
    ]
    spread = [
        entropies[0],
        entropies.max(),
        entropies.mean(),
        entropies[-1],
        said.entropies[-1],
        margins[0],
        margins.min(),
    ]
    return chances, [*spread, np.log(said.length), np.log1p(len(words)), echoed, float(echoed == 1)]
