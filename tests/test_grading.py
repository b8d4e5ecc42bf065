import pytest
from hypothesis import given
from hypothesis import strategies as st

from rivalry.questions.grading import grade, grade_by_substring, misgrading_note
from rivalry.questions.keys import normalise


@pytest.mark.parametrize(
    ("answer", "gold", "right"),
    [
        ("It is Molière.", "moliere", True),
        ("Beatles", "The Beatles", True),
        ("the U.S.", "US", True),
        ("1,000 years", "1000", True),
        ("8 legs", "8", True),
        ("Smith", "Smith", True),
        ("是北京市", "北京", True),
        ("police officer", "pol", False),
        ("born in Ohio", "IN", False),
        ("Adam Smith", "Smith", False),  # the question has it
        ("3.14", "3", False),
        ("-5", "5", False),
        ("C++", "C", False),
        ("", "Paris", False),
    ],
)
def test_grading(answer, gold, right):
    assert grade("Who is the father of John Smith?", answer, [gold]) is right


def test_the_papers_rule_matches_inside_words():
    assert grade_by_substring(" Police officer", ["pol"]) and not grade_by_substring(" poet", ["pol"])
    assert grade_by_substring("poet", []) is None and grade("Who?", "poet", []) is None


@given(st.text(), st.text().filter(str.strip))
def test_a_gold_answer_is_always_right(question, gold):
    assert grade(question, f" {gold} ", ["other", gold])
    assert normalise(f" {gold} ") == normalise(gold)


def test_a_note_shows_answers_where_nearly_all_are_wrong():
    questions, answers, golds = ["Sum?\x1b[2J"] * 40, ["6"] * 40, [["First add. " * 50 + "#### 6"]] * 40
    note = misgrading_note(questions, answers, golds, [True] + [False] * 39)
    assert note.startswith("1 of 40") and note.count("'6'") == 3 and "#### 6" in note
    assert "\x1b" not in note and len(note) < 700
    assert misgrading_note(questions, answers, golds, [True] * 4 + [False] * 36) is None
    assert misgrading_note(questions, answers, golds, [None] * 35 + [False] * 5) is None
