"""Each recurring answer's features: those that go with its share of the samples. No logit or gradient is used."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd
from scipy import sparse

from rivalry.stats.measures import unit

FEWEST_QUESTIONS = 4
"""An answer recurs where it is in the running on so many of the questions that choose its features."""
_RIDGE = 0.3


@dataclass(frozen=True)
class Shares:
    """The recurring answers of some questions."""

    rows: np.ndarray
    groups: np.ndarray
    names: list[str]
    values: sparse.csr_array
    """[rows, names]: each answer's share of a question's samples. Both grow with the study, so it is never dense."""

    def only(self, kept: np.ndarray) -> "Shares":
        """On the rows of a mask. An answer with one share throughout each group is dropped: nothing can go with it."""
        values, groups = self.values[kept], self.groups[kept]
        varies = _variation(values, groups) > 1e-9
        return Shares(self.rows[kept], groups, list(compress(self.names, varies)), values[:, varies])

    def slopes(self, columns: np.ndarray | sparse.csr_array) -> np.ndarray:
        """[names, columns]: what each of `columns` [rows, columns] gains as an answer's share goes from 0 to 1.

        Within groups, so that a template's features go with no answer. On all answers at once, so that Nevada is
        not given the features of Arizona, which is in the running on the same questions.
        """
        return np.linalg.solve(self._products(self.values) + _RIDGE * np.eye(len(self.names)), self._products(columns))

    def _products(self, columns: np.ndarray | sparse.csr_array) -> np.ndarray:
        """[names, columns], about the groups' means."""
        members = _members(self.groups)
        products = self.values.T @ columns - (members @ self.values).T @ (members @ columns)
        return products.toarray() if sparse.issparse(products) else products


def _members(groups: np.ndarray) -> sparse.csr_array:
    """[groups, rows], with rows of unit length."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return sparse.csr_array((sizes[codes] ** -0.5, (codes, np.arange(len(codes)))), (len(sizes), len(codes)))


def _variation(columns: sparse.csr_array, groups: np.ndarray) -> np.ndarray:
    """Each one's sum of squares about the groups' means."""
    return columns.power(2).sum(axis=0) - (_members(groups) @ columns).power(2).sum(axis=0)


def recurring(answers: pd.DataFrame, rows: np.ndarray, groups: np.ndarray, samples: int, fewest_samples: int) -> Shares:
    """The answers that recur on `rows` of the tally."""
    answers = answers[answers["row"].isin(rows)]
    questions = answers.loc[answers["samples"] >= fewest_samples, "answer"].value_counts()
    names = sorted(questions.index[questions >= FEWEST_QUESTIONS])
    named = answers[answers["answer"].isin(names)]
    cells = pd.Index(rows).get_indexer(named["row"]), pd.Index(names).get_indexer(named["answer"])
    values = sparse.csr_array((named["samples"].to_numpy(float) / samples, cells), (len(rows), len(names)))
    return Shares(rows, groups[rows], names, values).only(np.ones(len(rows), bool))


def answer_features(shares: Shares, features: sparse.csr_array, count: int) -> pd.DataFrame:
    """answer, feature, weight: up to `count` features for each answer, best first, of `features` [questions, features].

    A weight is the feature's slope on the answer's share. The best have the largest for their spread within groups.
    """
    chosen = features[shares.rows].astype(np.float64)
    live = np.unique(chosen.indices)
    chosen = chosen[:, live]
    spreads = np.sqrt(np.maximum(_variation(chosen, shares.groups), 1e-12))
    slopes = shares.slopes(chosen)
    best = np.argsort(-slopes / spreads, axis=1, kind="stable")[:, :count]
    answers, places = np.repeat(np.arange(len(best)), best.shape[1]), best.ravel()
    names = pd.Series(np.array(shares.names, object)[answers], dtype=str)
    table = pd.DataFrame({"answer": names, "feature": live[places].astype(np.int64), "weight": slopes[answers, places]})
    return table[table["weight"] > 1e-9].reset_index(drop=True)


def directions(chosen: pd.DataFrame, decoder: np.ndarray) -> dict[str, np.ndarray]:
    """Each answer as a vector: its features' directions, by their weights."""
    (rows, answers), (columns, features) = pd.factorize(chosen["answer"]), pd.factorize(chosen["feature"])
    weights = sparse.csr_array((chosen["weight"].to_numpy(), (rows, columns)), (len(answers), len(features)))
    return dict(zip(answers, weights @ unit(decoder[features.to_numpy()]), strict=True))


def mean_states(shares: Shares, states: np.ndarray) -> dict[str, np.ndarray]:
    """The same with no SAE: how the state itself goes with each answer's share."""
    return dict(zip(shares.names, shares.slopes(states[shares.rows]), strict=True))


def axes(vectors: dict[str, np.ndarray], starts: pd.Series, ends: pd.Series, width: int) -> np.ndarray:
    """[contests, width]: from one answer's direction to another's. An answer that has none counts as zero."""
    first, second = ([vectors.get(name, np.zeros(width)) for name in names] for names in (starts, ends))
    return unit(np.reshape(second, (-1, width))) - unit(np.reshape(first, (-1, width)))
