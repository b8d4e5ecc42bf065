"""Logs in which a column says whether each row's answer was right."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rivalry.errors import RivalryError
from rivalry.questions.cells import label_text, without_zero_decimals
from rivalry.questions.header import NONE, Header, cell_at, leaf
from rivalry.questions.names import plain, words
from rivalry.questions.rows import Row
from rivalry.questions.table import Columns

_YES, _NO = {"1", "true", "yes", "y", "t", "wahr", "vrai"}, {"0", "-1", "false", "no", "n", "f", "falsch", "faux"}
_RIGHT = {"correct", "right", "good", "pass", "passed", "ok", "accepted", "accurate", "supported", "factual", "up"}
_RIGHT |= {"approved", "valid", "like", "liked", "upvote", "thumbsup", "✓", "✔", "✅", "👍"}
_WRONG = {"incorrect", "wrong", "bad", "fail", "failed", "rejected", "inaccurate", "unsupported", "down", "notcorrect"}
_WRONG |= {
    "invalid",
    "dislike",
    "disliked",
    "downvote",
    "hallucinated",
    "hallucination",
    "thumbsdown",
    "✗",
    "✘",
    "❌",
    "👎",
}

_SAYS_RIGHT = ("correct", "iscorrect", "correctness", "isright", "answercorrect", "accepted", "isaccepted")
_SAYS_WRONG = (
    "incorrect",
    "isincorrect",
    "wrong",
    "iswrong",
    "hallucinated",
    "hallucination",
    "ishallucination",
    "error",
    "iserror",
    "failed",
    "invalid",
    "isinvalid",
)
_RATINGS = (*_SAYS_RIGHT, "rating", "verdict", "judgement", "judgment", "humanlabel", "humanrating")
_PERHAPS_RATINGS = ("label", "score", "grade", "feedback", "result", "reward", "status")
# By a name's last word. A check rates the answer where it says yes or no, and a scale where it holds numbers.
_CHECKS = {"pass", "passed", "valid", "ok", "approved", "acceptable", "success", "accurate", "thumbs", "thumbsup"}
_CHECKS |= {"acc", "accuracy", "em", "exactmatch", "judge", "eval", "evaluation", "humaneval", "istrue"}
_SCALES = {"score", "reward", "feedback", "stars", "quality"}
_JUDGES = {"judge", "eval", "human", "answer", "user", "review", "quality"}
_HOLDERS = ("meta", "metadata", "info", "extra", "eval", "evaluation", "metrics", "scores", "feedback", "result")
_SCALE_VALUE = re.compile(r"100|-?\d{1,2}(?:[.,]\d+)?(?:%|/\d+)?|positive|negative|neutral")
_GOLD_WORDS = {"gold", "golden", "correct", "right", "true", "truth", "best", "expected", "reference", "ideal", "key"}
_GOLD_WORDS |= {"target", "obj", "chosen", "possible"}
_RESPONSES = {"response", "prediction", "pred", "generation", "output", "completion", "candidate", "guess", "reply"}
_RESPONDERS = {"model", "predicted", "generated", "llm", "student", "system", "given", "user"}
_SAYS_BAD = (
    "hallucinated",
    "hallucination",
    "hashallucination",
    "unsupported",
    "wrong",
    "incorrect",
    "bad",
    "thumbsdown",
)
_LABELS = (
    *("label", "labels", "good", "correct", "supported", "grounded", "faithful", *_SAYS_BAD, "thumbs", "thumbsup"),
    *("thumb", "feedback", "userfeedback", "vote", "liked", "helpful", "rating", "verdict"),
)
_GOOD = {"positive", "grounded", "faithful", "helpful", "+1"}
_BAD = {"negative", "ungrounded", "unfaithful", "unhelpful", "nothelpful", "notsupported"}
_MOST_VALUES = 20


@dataclass(frozen=True)
class Rating:
    """A column of ratings, and those of its values that say that the answer is right."""

    column: str
    right: frozenset[str]
    wrong: frozenset[str] | None = None
    """By default, every other value."""

    def of(self, row: Row) -> bool | None:
        """Whether the row's answer is rated right. None where it is not rated."""
        value = _value(cell_at(row, self.column))
        is_wrong = bool(value) if self.wrong is None else value in self.wrong
        return value in self.right or (False if is_wrong else None)


def own_rating(answer: dict[str, Any]) -> bool | None:
    """Whether an object such as {"text": "Lima", "correct": true} calls itself right. None where it doesn't say."""
    for name, cell in answer.items():
        if plain(str(name)) in (*_SAYS_RIGHT, "label") and (value := _value(cell)) in _YES | _NO | _RIGHT | _WRONG:
            return value in _YES | _RIGHT
    return None


def find_rating(header: Header, gold: str, columns: Columns, taken: Sequence[str]) -> Rating | None:
    """The column that rates the answers in `gold`, if one does. Those that are `taken` have other roles."""
    wanted, others = columns.rating, list(map(header.find, columns.others))
    if wanted == NONE:
        return None
    if wanted:
        return _named_rating(header, wanted)
    if (
        columns.given
        or _GOLD_WORDS.intersection(words(gold))
        or any(_is_response(n) for n in header.names if n != gold)
    ):
        return None  # any rating is then of another column's answer
    names = [*header.names, *(field for holder in header.named(_HOLDERS) for field in header.fields(holder))]
    usual = [
        name for word in (*_RATINGS, *_SAYS_WRONG, *_PERHAPS_RATINGS) for name in names if plain(leaf(name)) == word
    ]
    found, unclear = [], []
    for column in [*usual, *(name for name in names if name not in usual and _looks_rated(header, name))]:
        if column in (gold, *taken) or _repeats_answers(header, column, gold):
            continue
        name, values = plain(leaf(column)), _values(header, column)
        if name not in (*_RATINGS, *_SAYS_WRONG):
            binary = _mostly(values, _YES | _NO) and (column not in others or _is_check(column))
            if not (values.keys() & _WRONG or (binary and values.keys() & _NO)):
                if column not in others and _is_scale(column, values):
                    unclear.append(_unclear(header, column, values))
                continue
        elif not values or (name in _SAYS_WRONG and not _mostly(values, _YES | _NO | {"x"})):
            continue  # it lists wrong answers
        if name in _RATINGS:
            return _rating(header, column, values)
        if name not in _SAYS_WRONG or values.keys() - _NO:
            found.append(_rating(header, column, values))
    if unclear and not found:
        raise unclear[0]
    for other in found[1:]:
        if any({found[0].of(row), other.of(row)} == {True, False} for row in header.rows):
            raise RivalryError(
                f"{header.source}: the columns {found[0].column!r} and {other.column!r} both seem to rate the answers, "
                "and they disagree. Choose one with --rating-column, or take all as gold with --rating-column none."
            )
    return found[0] if found else None


def find_label(header: Header, wanted: str | None, taken: Sequence[str]) -> Rating | None:
    """The column of a log that calls each response good or bad, if one does."""
    if wanted == NONE:
        return None
    if wanted and "=" in wanted:
        return _named_rating(header, wanted)
    names = [*header.names, *(field for holder in header.named(_HOLDERS) for field in header.fields(holder))]
    usual = [name for word in _LABELS for name in names if plain(leaf(name)).removeprefix("is") == word]
    likely = [name for name in names if is_feedback(name) or words(name)[-1:] in (["correct"], ["label"], ["rating"])]
    unclear = None
    for column in [header.find(wanted)] if wanted else [name for name in usual + likely if name not in taken]:
        values = _values(header, column)
        if plain(leaf(column)).removeprefix("is") in _SAYS_BAD and _mostly(values, _YES | _NO):
            return Rating(column, frozenset(_NO), frozenset(_YES))
        good, bad = _YES | _RIGHT | _GOOD, _NO | _WRONG | _BAD
        if values.keys() >= {"1", "0", "-1"}:  # thumbs, where 0 is no vote
            bad = bad - {"0"}
        if (
            values
            and _mostly(values, good | bad | {"0"})
            and not any(map(_SCALE_VALUE.fullmatch, values.keys() - good - bad - {"0"}))
        ):
            return Rating(column, frozenset(good), frozenset(bad))
        unclear = unclear or (values and (column, values))
    if unclear:
        raise RivalryError(
            f"{header.source}: the column {unclear[0]!r} holds {', '.join(map(repr, sorted(unclear[1])[:6]))}. "
            f"Say which values are good with --rating-column {unclear[0]}=VALUE,VALUE."
        )
    return None


def is_feedback(column: str) -> bool:
    """Whether its name says that users voted."""
    return bool({"thumb", "thumbs", "feedback", "vote", "liked"}.intersection(words(column)))


def _named_rating(header: Header, wanted: str) -> Rating:
    name, _, listed = wanted.partition("=")
    column = header.find(name.strip())
    if not listed:
        return _rating(header, column, _values(header, column))
    right = frozenset(map(_value, listed.split(",")))
    if not any(_value(cell) in right for _, cell in header.cells(column)):
        raise RivalryError(f"{header.source} has no value {listed!r} in the column {column!r}.")
    return Rating(column, right)


def _is_check(column: str) -> bool:
    """As `passed`, `exact_match` and `llm_judge` are. `is_eval` marks a split."""
    parts = words(leaf(column))
    return parts != ["is", "eval"] and any("".join(parts[-count:]) in _CHECKS for count in (1, 2))


def _is_score(column: str) -> bool:
    """As `score` and `judge_score` are, and `difficulty_score` is not."""
    *before, last = words(leaf(column)) or [""]
    if _JUDGES.intersection(before):
        return last in (*_SCALES, *_PERHAPS_RATINGS)
    return last in _SCALES and (not before or _is_check("_".join(before)))


def _is_scale(column: str, values: Counter[str]) -> bool:
    """Whether it ranks the answers, without saying which are right."""
    if "negative" in values and values.keys() <= {"positive", "negative", "neutral"}:
        return True
    marks = [value for value in values if _SCALE_VALUE.fullmatch(value)]
    named = _is_check(column) or _is_score(column) or words(column)[-1:] in (["rating"], ["correctness"])
    return named and len(marks) > 1 and _mostly(values, set(marks))


def _looks_rated(header: Header, column: str) -> bool:
    """By a name such as `was_correct`, or by cells that say "correct" and "wrong"."""
    last = "".join(words(column)[-1:])
    if last in ("correct", "right", "correctness", "rating", "verdict") or _is_check(column) or _is_score(column):
        return True
    values = Counter(_value(cell) for cell in header.examples(column) if isinstance(cell, str))
    return bool(values.keys() & {"wrong", "incorrect", "dislike", "thumbsdown"}) and _mostly(values, _RIGHT | _WRONG)


def _mostly(values: Counter[str], wanted: set[str]) -> bool:
    """A stray "n/a" must not turn a column of ratings into something else."""
    return sum(values[value] for value in wanted) >= values.total() / 2


def _rating(header: Header, column: str, values: Counter[str]) -> Rating:
    if plain(leaf(column)) in _SAYS_WRONG:
        return Rating(column, frozenset(_NO | {""}))
    scale = any(value.isdecimal() for value in values.keys() - _YES - _NO)
    if values.keys() & (_RIGHT | _WRONG) or (_mostly(values, _YES | _NO) and not scale):
        return Rating(column, frozenset(_YES | _RIGHT))
    raise _unclear(header, column, values)


def _unclear(header: Header, column: str, values: Counter[str]) -> RivalryError:
    return RivalryError(
        f"{header.source}: the column {column!r} seems to rate the answers, as {', '.join(map(repr, sorted(values)[:6]))}. "
        f"Say which are right with --rating-column {column}=VALUE,VALUE, or take all as gold with --rating-column none. "
        "If it holds the gold answers, name it with --answer-column."
    )


def _value(cell: Any) -> str:
    text = without_zero_decimals(unicodedata.normalize("NFKC", label_text(cell))).casefold().strip("\ufe0f")[:40]
    return plain(text) if text[:1].isalpha() else text


def _values(header: Header, column: str) -> Counter[str]:
    """How often each value comes. Counting stops where there are too many for a rating."""
    values: Counter[str] = Counter()
    for _, cell in header.cells(column):
        if value := _value(cell):
            values[value] += 1
            if len(values) > _MOST_VALUES:
                break
    return values


def _is_response(name: str) -> bool:
    parts = words(name) or [""]
    return parts[-1] in _RESPONSES or (parts[-1] in ("answer", "text") and parts[0] in _RESPONDERS)


def _repeats_answers(header: Header, column: str, gold: str) -> bool:
    """A set of yes-or-no questions may give each answer as a label too."""
    pairs = ((_value(cell), _value(cell_at(row, column))) for row, cell in header.cells(gold))
    return all(answer == label or {answer, label} <= _YES or {answer, label} <= _NO for answer, label in pairs)
