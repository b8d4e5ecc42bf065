"""Files whose columns could be misread: each is read rightly, or refused with the option that settles it."""

import pytest

from rivalry import RivalryError
from rivalry.questions.sources import load_questions
from rivalry.settings.columns import ColumnOptions

STORIES = ("A bowl holds 5 pears, and 2 are eaten.", "A box holds 9 pens, and 1 is lost.")


def read(rows, others=(), **options):
    return [(q.text, q.answers) for q in load_questions(rows, ColumnOptions(**options).columns(others)).questions]


def repeated(column, cells, answers=("3", "8")):
    return [{"question": "How many?", "answer": a, column: cell} for a, cell in zip(answers, cells, strict=True)]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        *((column, STORIES) for column in ("source", "user", "note", "id", "category")),
        ("note", ("碗里有五个梨。", "盒里有九支笔。")),
        *((column, (17, 18)) for column in ("product_id", "table_id", "imageId")),
    ],
)
def test_a_sentence_or_another_things_id_may_set_the_problem(column, cells):
    with pytest.raises(RivalryError, match=f"--context-column '{column}'"):
        read(repeated(column, cells))
    assert [answers for _, answers in read(repeated(column, cells), context_column=column)] == [("3",), ("8",)]
    assert read(repeated(column, cells, ("3", "3"))) == [("How many?", ("3",))]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        *((column, (17, 18)) for column in ("subj_id", "obj_id", "prop_id", "question_id", "annotator_id")),
        *((column, STORIES) for column in ("explanation", "s_wiki_title", "o_wiki_title", "s_aliases", "o_aliases")),
        ("source", ("New York Times", "https://example.org/a.html")),
    ],
)
def test_bookkeeping_sets_no_problem(column, cells):
    assert read(repeated(column, cells)) == [("How many?", ("3", "8"))]


def rated(column, right, wrong):
    rows = [("Peru?", "Lima", right), ("Chile?", "Valparaiso", wrong)]
    return [{"question": question, "answer": answer, column: rating} for question, answer, rating in rows]


RATED = [("Peru?", ("Lima",)), ("Chile?", ())]
CHECKS = ("passed", "valid", "is_valid", "ok", "approved", "exact_match", "acc", "human_eval", "judge", "judge_score")


@pytest.mark.parametrize(
    "rating",
    [
        *((column, *values) for column in CHECKS for values in ((1, 0), (True, False))),
        ("thumbs", "up", "down"),
        ("feedback", "like", "dislike"),
        ("status", "approved", "rejected"),
        ("error", 0, 1),
        ("metadata", {"correct": True}, {"correct": False}),
        ("metadata", '{"hallucinated": false}', '{"hallucinated": true}'),
    ],
)
def test_a_plain_rating_is_read(rating):
    assert read(rated(*rating)) == RATED


def test_no_rating_hides_another():
    rows = rated("passed", 1, 0)
    assert read([row | {"error": False} for row in rows]) == RATED
    with pytest.raises(RivalryError, match="'passed' and 'valid'.*--rating-column"):
        read([row | {"valid": 1 - row["passed"]} for row in rows])


def test_a_chat_is_rated_in_its_metadata():
    turns = [{"role": "user", "content": "Chile?"}, {"role": "assistant", "content": "Valparaiso"}]
    assert read([{"messages": turns, "metadata": {"correct": False}}]) == RATED[1:]


@pytest.mark.parametrize(
    "rating", [("score", 0.9, 0.1), ("score", 5, 1), ("label", "positive", "negative"), ("judge", 9, 2)]
)
def test_an_unclear_scale_is_refused_unless_another_column_is_plain(rating):
    rows = rated(*rating)
    with pytest.raises(RivalryError, match=f"--rating-column {rating[0]}=VALUE"):
        read(rows)
    assert read(rows, rating_column=f"{rating[0]}={rating[1]}") == RATED
    assert read([row | {"passed": row["answer"] == "Lima"} for row in rows]) == RATED


@pytest.mark.parametrize(
    "other",
    [
        *((column, True, False) for column in ("hard", "is_public", "is_eval")),
        ("metadata", {"hard": True}, {"hard": False}),
        ("judge", "Ann", "Bo"),
        ("grade", 5, 3),
        ("difficulty_score", 0.9, 0.1),
    ],
)
def test_an_unrelated_column_rates_nothing(other):
    assert read(rated(*other)) == [("Peru?", ("Lima",)), ("Chile?", ("Valparaiso",))]


RED, PLANETS = "Which is red?", ["Venus", "Mars", "Earth"]
MARS = (f"{RED} A. Venus B. Mars C. Earth", ("Mars", "B"))


def quiz(listed, key):
    return [{"question": RED, listed: PLANETS, key: 1}, {"question": "Which is big?", listed: ["Sun", "Io"], key: 0}]


@pytest.mark.parametrize(
    "rows",
    [
        quiz("answers", "correct_index"),
        quiz("answers", "answer"),
        quiz("candidates", "answer"),
        [{"question": RED, "answers": dict(zip("ABC", PLANETS, strict=True)), "correct": "B"}],
        [{"question": RED, "answers": " | ".join(PLANETS), "correct": "Mars"}],
        [{"question": RED, "a1": "Venus", "a2": "Mars", "a3": "Earth", "answer": 2}],
        [{"question": RED, "answer1": "Venus", "answer2": "Mars", "answer3": "Earth", "correct": 2}],
    ],
)
def test_a_column_that_points_into_a_list_shows_choices(rows):
    assert read(rows)[0] == MARS


@pytest.mark.parametrize(("listed", "key"), [("answers", "label"), ("answers", "correct"), ("planets", "answer")])
def test_what_may_be_choices_is_refused(listed, key):
    with pytest.raises(RivalryError, match=f"--choice-columns {listed}.*--choice-columns none"):
        read(quiz(listed, key))
    assert read(quiz(listed, key), choice_columns=listed)[0] == MARS
    assert read(quiz(listed, key), choice_columns="none")[0][0] == RED


def test_aliases_are_no_choices():
    aliases = {"question": "How many?", "answers": ["2", "two"]}
    for rows in ([aliases | {"correct": True}], [aliases | {"label": "easy"}], [aliases | {"level": 1}]):
        assert read(rows) == [("How many?", ("2", "two"))]
    assert read([aliases | {"label": 1}], rating_column="label") == [("How many?", ("2", "two"))]
    assert read([aliases | {"label": 1}, {"question": "Who?", "answers": ["Bo"], "label": 0}])[1] == ("Who?", ())
    assert read([{"question": "How many?", "answer": 2, "aliases": ["2", "two"]}]) == [("How many?", ("2", "two"))]


BIOGRAPHY = ("was born in", "died in", "is a citizen of", "is a member of", "speaks", "works as a", "is married to")


@pytest.mark.parametrize(
    "templates",
    [
        ("{} is in country city", "{} is in capital city"),
        ("{} was born in", "{} is a citizen of", "What is the job of {}?"),
        ("{}'s father is called", "{}'s mother is called"),
        ("Define {}", "Translate {}"),
        tuple(f"{{}} {ending}" for ending in BIOGRAPHY),
    ],
)
@pytest.mark.parametrize("name", ["Town{0}", "Ann{0} Row{0}", "San Pedro{1} del Rio{0}"])
@pytest.mark.parametrize("choices", [False, True])
def test_templates_whose_subject_comes_first(templates, name, choices):
    asked = [(template, template.format(name.format(n, n // 2))) for template in templates for n in range(100)]
    rows = [
        {"question": text} | ({"choices": [f"x{n}", f"y{n}"]} if choices else {}) for n, (_, text) in enumerate(asked)
    ]
    found = {(template, q.group) for (template, _), q in zip(asked, load_questions(rows).questions, strict=True)}
    assert len(found) == len({group for _, group in found}) == len(templates)


def test_free_questions_keep_their_openings(public_data):
    questions = load_questions(public_data / "nq_open_dev.jsonl").questions
    assert all(question.group.split() == question.text.lower().split()[:2] for question in questions)
