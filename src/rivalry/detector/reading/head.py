"""The small network on top of the observer. It gives each token, and the whole response, the odds of being wrong.

The observer sees only what came before a token. Dilated convolutions and the means of its sentence and its response
add what comes after. A response is about as bad as its worst tokens, by a soft maximum.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rivalry.detector.reading.observer import Observed

_DIRECTIONS = 8  # with more of the states, it learns the fitting responses by heart
_HIDDEN = 48
_DILATIONS = (1, 2, 4, 8)
_DROPOUT = 0.2
_USUAL_LOG_TOKENS = 4


class Batch(NamedTuple):
    """Responses padded to one length: each field is [responses, tokens, ...]."""

    states: Tensor
    signals: Tensor
    sentences: Tensor
    judged: Tensor
    present: Tensor

    @classmethod
    def of(cls, responses: Sequence[Observed], scales: dict[str, np.ndarray]) -> "Batch":
        """`scales` has the means and spreads that standardise the states and the signals."""
        states, signals, sentences, judged = (padded(column) for column in zip(*responses, strict=True))
        states, signals = (
            values.float().sub_(torch.tensor(scales[f"{name}.mean"])).div_(torch.tensor(scales[f"{name}.spread"]))
            for name, values in (("states", states), ("signals", signals))
        )
        present = padded([np.ones(len(each.judged), np.float32) for each in responses])
        return cls(states, signals, sentences, judged, present)


def padded(arrays: Sequence[np.ndarray]) -> Tensor:
    return pad_sequence([torch.from_numpy(array) for array in arrays], batch_first=True)


class Head(nn.Module):
    def __init__(self, states: int, signals: int) -> None:
        super().__init__()
        self.from_states = nn.Linear(states, _DIRECTIONS, bias=False)
        nn.init.normal_(self.from_states.weight, std=0.1 * states**-0.5)  # so that the few signals are learned first
        self.from_directions = nn.Linear(_DIRECTIONS, _HIDDEN, bias=False)
        self.from_signals = nn.Linear(signals, _HIDDEN)
        # Conv1d would plan its work anew for each length.
        self.convolutions = nn.ModuleList(nn.Linear(3 * _HIDDEN, _HIDDEN) for _ in _DILATIONS)
        self.with_surroundings = nn.Linear(3 * _HIDDEN, _HIDDEN)
        self.to_odds = nn.Linear(_HIDDEN, 1)
        self.slope_and_bias = nn.Parameter(torch.tensor([1.0, 0.0]))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The log odds of being wrong: [responses, tokens] and [responses]."""
        present = batch.present[..., None]
        hidden = F.gelu(self.from_directions(self.from_states(batch.states)) + self.from_signals(batch.signals))
        hidden = F.dropout(hidden, _DROPOUT, self.training) * present
        for convolution, gap in zip(self.convolutions, _DILATIONS, strict=True):
            wide = F.pad(hidden, (0, 0, gap, gap))
            neighbours = torch.cat([wide[:, : -2 * gap], hidden, wide[:, 2 * gap :]], dim=-1)
            hidden = (hidden + F.gelu(convolution(neighbours))) * present
        members = F.one_hot(batch.sentences) * present
        of_sentence = members @ (members.mT @ hidden / members.sum(1).clamp(min=1)[..., None])
        of_response = (hidden.sum(1) / present.sum(1))[:, None].expand_as(hidden)
        hidden = F.gelu(self.with_surroundings(torch.cat([hidden, of_sentence, of_response], dim=-1)))
        tokens = self.to_odds(hidden)[..., 0].masked_fill(~batch.judged, -1e4)
        slope, bias = self.slope_and_bias
        return tokens, slope * (tokens.logsumexp(1) - _USUAL_LOG_TOKENS) + bias
