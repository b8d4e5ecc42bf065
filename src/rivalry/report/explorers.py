"""The data behind the contest, pair and question explorers, packed small enough to mail."""

import base64
import gzip
from collections import Counter

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from rivalry.results.competing import competing_answers
from rivalry.results.named import RIVAL
from rivalry.results.run import Run

_FEWEST_PAIRS = 10
_MOST_ACTIVATIONS = 5_000_000  # of each kind of pair, so that a large study's page stays small
_FEATURES_OF_AN_ANSWER = 5
_LEVELS = 63
_MOST_GOLD = 5
_LONGEST_TEXT = 600
_KEY = ["layer", "feature_a", "feature_b"]
_QUESTION_COLUMNS = [
    "group",
    "answer",
    "correct",
    "softmax_confidence",
    "answer_probability",
    "rivalry",
    "condition",
]


def explorer_data(study: Run) -> dict[str, str]:
    """Two texts of gzip in base64, in which nothing that a user wrote can be taken for markup."""
    pairs = _pairs(study)
    features, levels = _features(study, pairs)
    answers = study.tables.get("steered_answers", pd.DataFrame(columns=["kind", "changed"]))
    tables = {
        "questions": _questions(study),
        "contests": _contests(study),
        "rivals": _rivals(study),
        "answer_features": _answer_features(study),
        "pairs": pairs,
        "features": features,
        "changes": answers[(answers["kind"] == "rival") & answers["changed"].astype(bool)],
    }
    members = (
        f'"{name}":{table.to_json(orient="split", index=False, double_precision=4)}' for name, table in tables.items()
    )
    return {"tables": _packed(("{" + ",".join(members) + "}").encode()), "activations": _packed(levels)}


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, compresslevel=6, mtime=0)).decode()


def _questions(study: Run) -> pd.DataFrame:
    table = study.questions
    return table[_QUESTION_COLUMNS].assign(
        entropy=table["entropy" if study.summary["format"] == 1 else "controlled_entropy"],
        question=[text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…" for text in table["question"]],
        gold=[list(gold[:_MOST_GOLD]) for gold in table["gold"]],
        more_gold=[max(len(gold) - _MOST_GOLD, 0) for gold in table["gold"]],
        first_words=[Counter(words).most_common() for words in table["first_words"]],
        sampled_answers=[Counter(answers).most_common() for answers in table["sampled_answers"]],
    )


def _contests(study: Run) -> pd.DataFrame:
    """With the answer that each steered one gave, on the first SAE seed's axis at the chosen layer."""
    contests = study.tables.get("contests", pd.DataFrame())
    if "named_answers" not in study.tables or not (choice := study.summary["named"]["choice"]):
        return contests
    answers = study.tables["named_answers"]
    steered = answers[(answers["layer"] == choice["layer"]) & (answers["axis"] == RIVAL) & (answers["draw"] == 0)]
    return contests.merge(steered[["row", "went"]].assign(steered_to=steered["answer"]), how="left", on="row")


def _rivals(study: Run) -> pd.DataFrame:
    """All of them, where the study's own table has only the commonest."""
    if (contests := study.tables.get("contests")) is None:
        return pd.DataFrame()
    return competing_answers(contests, study.questions)[["first", "second", "first_wins"]]


def _answer_features(study: Run) -> pd.DataFrame:
    if "answer_features" not in study.tables or not (choice := study.summary["named"]["choice"]):
        return pd.DataFrame()
    table = study.tables["answer_features"]
    return table[table["layer"] == choice["layer"]].groupby("answer").head(_FEATURES_OF_AN_ANSWER)


def listed_pairs(study: Run) -> int:
    """How many rival pairs the page has of each layer, and how many split features."""
    affordable = _MOST_ACTIVATIONS // (2 * len(study.questions) * len(study.tables["health"]))
    stored = _kinds(study.tables["pairs"]).size().max() if "pairs" in study.tables else 0
    return int(min(max(affordable, _FEWEST_PAIRS), stored))


def _kinds(pairs: pd.DataFrame) -> DataFrameGroupBy:
    return pairs.groupby([name for name in ("layer", "split") if name in pairs])


def _pairs(study: Run) -> pd.DataFrame:
    """Each layer's strongest pairs, and all those that were steered."""
    if (listed := study.tables.get("pairs")) is None:
        return pd.DataFrame(columns=_KEY)
    parts = [_kinds(listed).head(listed_pairs(study))]
    if (steered := study.tables.get("steered_pairs")) is not None:
        controls = steered[steered["kind"] == "matched"].set_index("pair")["changed"]
        rivals = steered[steered["kind"] == "rival"]
        parts.insert(0, rivals.assign(control_changed=rivals["pair"].map(controls)))
    return pd.concat(parts).drop_duplicates(_KEY).sort_values("correlation", kind="stable")


def _features(study: Run, pairs: pd.DataFrame) -> tuple[pd.DataFrame, bytes]:
    """The features of the pairs, and for each a byte a question: its activation, from 0 to `levels` at its `peak`."""
    parts, levels = [], []
    for layer, listed in pairs.groupby("layer"):
        features = np.unique(listed[_KEY[1:]])
        activations = study.features(layer)[:, features].toarray().T.clip(min=0)
        steps = activations.max(axis=1).clip(min=1e-12) / _LEVELS
        levels.append(np.ceil(activations / steps[:, None] - 1e-3).astype(np.uint8).tobytes())
        parts.append(pd.DataFrame({"layer": layer, "feature": features, "peak": steps * _LEVELS, "levels": _LEVELS}))
    if not parts:
        return pd.DataFrame(), b""
    table = pd.concat(parts).merge(study.tables["features"], how="left", on=["layer", "feature"])
    # The page shows which of two rivals leads, and that must not depend on the scale of their decoder rows.
    return table.assign(peak=table["peak"] * table.get("decoder_norm", 1)), b"".join(levels)
