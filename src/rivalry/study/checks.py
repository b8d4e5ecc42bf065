"""What to know before any test, and the reasons to doubt a run."""

import re

import numpy as np
import pandas as pd

from rivalry.results.summary import Checks, EntropyAgreement
from rivalry.stats.ranking import predictability
from rivalry.study.asking import AMBIGUOUS, UNAMBIGUOUS
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey

_UNHEALTHY_ABOVE = 0.5
_CONFOUNDED_ABOVE = 0.65
_DEGENERATE_ABOVE = 0.1
_MISMATCHED_ABOVE = 1.25
_FEW_RIGHT = 60
_FEWEST_TO_COMPARE = 10
# No letter or digit, a chat role, a new question, or one word over and over.
_DEGENERATE = re.compile(
    r"^\W*$|^(assistant|user|model|system)\W*$|^(Q|Question):|\?$|\b([^\W\d]+)(\W+\3\b){2}", re.IGNORECASE
)


def run_checks(survey: Survey) -> Checks:
    """The answers' accuracy and soundness, and the conditions' confounds."""
    table = survey.table
    published = table["published_condition"].map({AMBIGUOUS: 1, UNAMBIGUOUS: -1, "": 0}).to_numpy()
    graded = table["correct"].dropna()
    return {
        "accuracy": graded.mean() if len(graded) else None,
        "right_answers": int(graded.sum()),
        "empty_answers": (table["answer"] == "").mean(),
        "degenerate_answers": float(np.mean([bool(_DEGENERATE.search(answer)) for answer in table["answer"]])),
        "published_conditions": {AMBIGUOUS: (published > 0).sum(), UNAMBIGUOUS: (published < 0).sum()},
        "confounds": {
            "published": _confounds(survey, published, "entropy"),
            "controlled": _confounds(survey, survey.conditions.sides, "controlled_entropy"),
        },
        "entropy_agreement": _entropy_agreement(table.dropna(subset="answer_entropy")),
    }


def _confounds(survey: Survey, sides: np.ndarray, entropy: str) -> dict[str, float] | None:
    """How well group and token count alone tell the two conditions apart, as AUROCs."""
    if min((sides > 0).sum(), (sides < 0).sum()) < _FEWEST_TO_COMPARE:
        return None
    used = sides != 0
    predictors = {"group": survey.groups, "token_count": survey.table["prompt_tokens"].to_numpy()}
    lengths = predictors["token_count"][used]
    predictors["token_count"] = np.digitize(predictors["token_count"], np.quantile(lengths, np.arange(1, 10) / 10))
    scores = survey.table.get("contrast", survey.table[entropy]).to_numpy()
    return {name: predictability(values, sides, scores) for name, values in predictors.items()}


def _entropy_agreement(both: pd.DataFrame) -> EntropyAgreement | None:
    by_word, by_answer = both["first_word_entropy"], both["answer_entropy"]
    if len(both) < _FEWEST_TO_COMPARE or min(by_word.nunique(), by_answer.nunique()) < 2:
        return None
    thirds = [np.digitize(entropy, entropy.quantile([1 / 3, 2 / 3])) for entropy in (by_word, by_answer)]
    return {
        "questions": len(both),
        "rank_correlation": by_word.corr(by_answer, method="spearman"),
        "mean_difference": (by_answer - by_word).mean(),
        "in_another_third": (thirds[0] != thirds[1]).mean(),
    }


def doubts(setup: Setup, survey: Survey, checks: Checks, steered_pairs: pd.DataFrame | None) -> list[str]:
    """Each reason to doubt the verdicts, as a sentence."""
    found = []
    unhealthy = [
        str(n) for n, layer in survey.layers.items() if (layer.health["unexplained_variance"] or 0) > _UNHEALTHY_ABOVE
    ]
    if unhealthy:
        found.append(
            f"The SAE leaves over half of the variance between these prompts unexplained at layer {', '.join(unhealthy)}."
        )
    if checks["degenerate_answers"] > _DEGENERATE_ABOVE:
        found.append(
            f"{checks['degenerate_answers']:.0%} of the answers are empty or degenerate. The model may need another prompt."
        )
    if checks["accuracy"] is not None and (right := checks["right_answers"]) < _FEW_RIGHT:
        found.append(
            {0: "No answer is right.", 1: "Only one answer is right."}.get(right, f"Only {right} answers are right.")
        )
    if steered_pairs is not None:
        rates = steered_pairs.groupby("kind")["firing_rate"].mean()
        if rates.max() > _MISMATCHED_ABOVE * rates.min():
            found.append(
                f"The steering controls are poorly matched: their features fire on {rates['matched']:.0%} of questions, and the rivals' on {rates['rival']:.0%}."
            )
    for name, count in checks["published_conditions"].items():
        if count < setup.settings.condition_size:
            cause = "The limit was reached" if len(survey.table) < len(setup.questions) else "The questions ran out"
            found.append(f"{cause} with {count} of {setup.settings.condition_size} in the paper's {name} condition.")
    for analysis, figures in checks["confounds"].items():
        for name, figure in (figures or {}).items():
            if figure > _CONFOUNDED_ABOVE:
                whose = "the paper's" if analysis == "published" else "the controlled"
                found.append(
                    f"A question's {name.replace('_', ' ')} alone tells {whose} two conditions apart, at AUROC {figure:.2f}."
                )
    return found
