import json
import time
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rivalry import RivalryError, grade
from rivalry.questions.grading import answer_classes, core_text, grade_by_substring, misgrading_note, same_answer
from rivalry.questions.keys import normalise
from rivalry.questions.sources import load_questions

CASES = Path(__file__).with_name("cases")
FAMILIES = tomllib.loads((CASES / "grading.toml").read_text(encoding="utf-8"))["cases"]
ROWS = [json.loads(line) for line in (CASES / "grading.jsonl").read_text(encoding="utf-8").splitlines()]
# Pieces that the grader treats specially, which random text would seldom hold.
PIECES = (
    "a A. B. I x one twenty million half not or is no 1 0 / . , - + ^ = $ % : ( ) ? May 2020 e 十 万 点 年 월 's ſ İ"
)
TEXTS = st.text() | st.lists(st.sampled_from([*PIECES.split(), *[" "] * 20, "\n"])).map("".join)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["answer"])
def test_single_cases(row):
    assert grade(row["question"], row["answer"], row["gold"]) is row["right"]


@pytest.mark.parametrize("case", FAMILIES, ids=lambda case: case["gold"][0])
def test_right_and_wrong_answers_to_one_question(case):
    accepted = [answer for answer in case["right"] + case["wrong"] if grade(case["question"], answer, case["gold"])]
    assert accepted == case["right"]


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


def test_totals_that_the_invoice_holds():
    styles = [
        "${:,.2f}",
        "The total is ${:,.2f}.",
        "{:.2f}",
        "Total due: ${:.2f}",
        "The total for invoice 7 is {:,.2f} USD",
    ]
    for row in range(160):
        subtotal, total = 31.25 * (row + 1), 37.5 * (row + 1)
        question = f"Invoice 7. Two lamps. Subtotal: ${subtotal:,.2f}. Total due: ${total:,.2f}. What is the total?"
        answers = [styles[row % len(styles)].format(amount) for amount in (total, subtotal, total + 0.01, -total)]
        grades = [grade(question, answer, [f"${total:,.2f}"]) for answer in [*answers, question]]
        assert grades == [True, False, False, False, False]


@pytest.fixture(scope="module")
def facts():
    return {question.text: question.answers for question in load_questions("facts").questions}


@pytest.mark.parametrize(
    ("question", "right", "wrong"),
    [
        ("What is the capital of Ukraine?", "Kiev", "Kharkiv"),
        ("What is the capital of Kazakhstan?", "Astana", "Almaty"),
        ("What is the capital of South Africa?", "Cape Town", "Johannesburg"),
        ("What is an official language of Iran?", "Farsi", "Arabic"),
        ("What is the currency of Ecuador?", "The United States dollar", "The Canadian dollar"),
        ("Kinshasa is the capital of which country or territory?", "The DRC", "The Republic of the Congo"),
    ],
)
def test_facts_know_common_names(facts, question, right, wrong):
    assert grade(question, right, facts[question]) and not grade(question, wrong, facts[question])


def test_the_papers_rule_matches_inside_words():
    assert grade_by_substring(" Police officer", ["pol"]) and not grade_by_substring(" poet", ["pol"])
    assert grade_by_substring("poet", []) is None and grade("Who?", "poet", []) is None


@given(TEXTS, TEXTS.filter(str.strip))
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


@given(TEXTS, TEXTS, TEXTS.filter(str.strip))
def test_any_text_can_be_graded_and_compared(question, answer, gold):
    assert grade(question, answer, [gold]) in (True, False)
    assert same_answer(answer, gold, question) == same_answer(gold, answer, question)


def test_gold_as_people_pass_it():
    assert grade("Where?", "P", "Paris") is False and grade("Where?", "In Paris", "Paris")
    assert grade("How many?", "twelve", [12.0]) and grade("How many?", "0", [0])
    assert [grade("Who?", "nan", gold) for gold in (None, [" "], [None], [float("nan")])] == [None] * 4
    with pytest.raises(RivalryError, match="as text"):
        grade("Who?", None, ["Ann"])


@pytest.mark.parametrize(
    "piece", ["9", "1,", "1 ", "Oslo or ", "not Oslo ", "a ", "A. ", "十", "one ", "the Oslo ", "."]
)
def test_a_long_repetitive_answer_is_graded_quickly(piece):
    start = time.process_time()
    for question in ("Is it Oslo or Bergen?", "Oslo?", "Which? A. Oslo B. 1"):
        assert not grade(question, f"Neither {piece * 1500}", ["Bergen", "7", "Moss Side Park"])
        grade(question, piece * 1500, ["Oslo", "1", "Oslo Fjord Park"])
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    ("question", "same", "others"),
    [
        (
            "In Cold Blood was written by",
            ["Truman Capote.", "Truman Capote. The name of the author of", "truman capote, who", "Truman Capote (1924"],
            ["Truman", "Harry Truman", "Not Truman Capote", "Truman Capote or Harper Lee", "Truman Capote and Lee"],
        ),
        (
            "",
            ["1", "One.", "1.0", "It is 1", "The answer is 1."],
            [".1", "−1", ">1", "11", "1/2", "1 or 2", "1%", "", "I"],
        ),
        ("What is the capital of Peru?", ["Lima", "The capital of Peru is Lima.", "Lima is the capital"], ["Cusco"]),
        ("Who wrote it?", ["John F. Kennedy", "John Kennedy. He"], ["John F. Smith", "Robert Kennedy", "Kennedy"]),
        ("When was it?", ["9 November 1989", "November 9, 1989"], ["1989", "10 November 1989"]),
        ("How far is it?", ["5 km", "five kilometres"], ["5 miles"]),
        ("Which vitamin?", ["Vitamin A", "vitamin A. It is"], ["Vitamin C", "Vitamin"]),
        ("Which city?", ["St. Louis", "Saint Louis"], ["St. Paul", "Paris", "Paris Hilton"]),
        ("Is it cold?", ["Yes", "Yes, it is."], ["No", "No idea"]),
        ("Which is longer, the Nile or the Po?", ["The Nile", "The Nile is longer."], ["The Po is longer."]),
        ("Which is red? A. Venus B. Mars", ["B", "Mars", "B. Mars"], ["A", "A or B", "Pluto"]),
        (
            "What is the capital of Norway?",
            [
                "Oslo",
                "Oslo (Norway)",
                "Oslo. No other city",
                "Oslo. Or so I think",
                "Oslo. Located",
                "1. Oslo",
                "Oslo! Oslo",
            ],
            [
                "Oslo (or Lyon)",
                "Oslo (maybe Moss)",
                "Oslo (Norway) or Nice",
                "Oslo. Or Ski",
                "Oslo. No, Lyon.",
                "Oslo? No, Bergen.",
                "Oslo. Actually, Hamar",
                "1. Lyon",
            ],
        ),
        ("How many moons has Earth?", ["1", "1. The Moon", "1. Luna"], ["2. The Moon", "1. No, 3."]),
        ("Is 7 even?", ["No", "No. 7 is odd", "No! Seven is odd"], ["Yes"]),
        ("Which gas?", ["carbon dioxide", "carbon dioxide. Plants take it in", "Carbon dioxide!"], ["oxygen"]),
        ("首都是哪里？", ["北京", "首都是北京。它很大"], ["南京", "不是北京"]),
    ],
)
def test_the_same_answer(question, same, others):
    assert [answer for answer in same + others if same_answer(same[0], answer, question)] == same
    labels = answer_classes(same + others, question)
    assert len(set(labels[: len(same)])) == 1 and len(set(labels)) == 1 + len(others)


@pytest.mark.parametrize("question", ["", "Which is it?"])
@pytest.mark.parametrize(
    "lead",
    [
        "1.",
        "2.",
        "No.",
        "Symphony No.",
        "That's easy!",
        "That's easy.",
        "Easy!",
        "What a fine old question! It is",
        "Moss (or",
        "Moss. No,",
        "Moss. No. It is",
        "Moss. Sorry,",
    ],
)
def test_a_shared_opening_does_not_make_answers_the_same(question, lead):
    first, second = ("1", "2") if lead.endswith("No.") else ("Oslo", "Bergen")
    assert not same_answer(f"{lead} {first}", f"{lead} {second}", question)
    assert same_answer(f"{lead} {first}", f"{lead} {first}. It is", question)


@pytest.mark.parametrize(
    ("answer", "core"),
    [
        ("Lyon is in France.", "France"),
        ("1. France", "France"),
        ("France. The city lies", "France"),
        ("No. 5", "No. 5"),
        ("France (or Italy).", "France (or Italy)"),
    ],
)
def test_the_answer_as_it_was_written(answer, core):
    assert core_text(answer, "Where is Lyon?") == core


def test_a_bare_number_does_not_join_two_units():
    bare, kilometres, miles = answer_classes(["5", "5 km", "5 miles"])
    assert bare == kilometres != miles
