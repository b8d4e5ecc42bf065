"""Multiple choice, worked solutions, chats, rated logs and repeats, in the shapes of well-known data sets."""

import json
import random
from collections import Counter

import pandas as pd
import pytest

from rivalry import RivalryError
from rivalry.questions.sources import load_questions
from rivalry.settings.columns import ColumnOptions

RED, PLANETS = "Which planet is red?", ["Venus", "Mars", "Earth"]
MARS = (f"{RED} A. Venus B. Mars C. Earth", ("Mars", "B"))
PERU = "What is the capital of Peru?"
LIMA = (PERU, ("Lima",))
LABELLED = [{"label": label, "text": text} for label, text in zip("ABC", PLANETS, strict=True)]


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


@pytest.fixture(params=["jsonl", "json", "csv", "parquet", "printed by NumPy"])
def load(request, tmp_path):
    """Reads some objects, after saving them in each format in turn."""

    def load(*rows, others=(), **options):
        path, table = tmp_path / f"q.{request.param}", pd.DataFrame(rows)
        if request.param == "jsonl":
            path.write_text("\n".join(map(json.dumps, rows)))
        elif request.param == "json":
            path.write_text(json.dumps(rows if len(rows) > 1 else rows[0]))
        elif request.param == "csv":
            table.to_csv(path, index=False)
        else:
            table.to_parquet(path)
            if request.param != "parquet":
                pd.read_parquet(path).to_csv(path := tmp_path / "q.csv")
        return load_questions(path, ColumnOptions(**options).columns(others))

    return load


def pairs(found):
    return [(question.text, question.answers) for question in found.questions]


def from_python(rows, others=(), **options):
    return load_questions(rows, ColumnOptions(**options).columns(others))


def golds(*cells, column="answer", **options):
    rows = [{"question": f"Question {n}?", column: cell} for n, cell in enumerate(cells)]
    return [question.answers for question in from_python(rows, **options).questions]


CHOICES = {
    "columns from 0": {"question": RED, "choice0": "Venus", "choice1": "Mars", "choice2": "Earth", "answer": 1},
    "columns from 1": {"question": RED, "option_1": "Venus", "option_2": "Mars", "option_3": "Earth", "answer": 2.0},
    "letters": {"Question": RED, "A": "Venus", "B": "Mars", "C": "Earth", "D": None, "Answer": "B"},
    "column's name": {"question": RED, "opa": "Venus", "opb": "Mars", "opc": "Earth", "correct": "opb"},
    "text": {"question": RED, "choices": PLANETS, "answer": "mars"},
    "ARC": {"question": {"stem": RED, "choices": LABELLED}, "answerKey": "B"},
    "ARC by number": {"question": RED, "choices": {"text": PLANETS, "label": ["1", "2", "3"]}, "answerKey": "2"},
    "OpenBookQA": {"question_stem": RED, "choices": {"text": PLANETS, "label": ["A", "B", "C"]}, "answerKey": "B"},
    "HellaSwag": {"ctx": RED, "ctx_a": "Which", "ctx_b": "planet", "endings": PLANETS, "label": "1"},
    "TruthfulQA": {"question": RED, "mc1_targets": {"choices": PLANETS, "labels": [0, 1, 0]}},
    "MMLU-Pro": {"question": RED, "options": PLANETS, "answer": "B", "answer_index": 1},
    "MedQA": {"question": RED, "options": dict(zip("ABC", PLANETS, strict=True)), "answer": "Mars", "answer_idx": "B"},
    "AQuA": {"question": RED, "options": ["A)Venus", "B)Mars", "C)Earth"], "correct": "B"},
    "MathQA": {"Problem": RED, "options": "a ) Venus , b ) Mars , c ) Earth", "correct": "b"},
    "typed": {"question": RED, "choices": "Venus | Mars | Earth", "answer": "(B) Mars"},
    "marked": {"question": RED, "choices": [{"text": text, "is_correct": text == "Mars"} for text in PLANETS]},
    "already listed": {"question": MARS[0], "choices": PLANETS, "answer": "B"},
}


@pytest.mark.parametrize("shape", CHOICES)
def test_the_model_sees_the_choices(load, shape):
    found = load(CHOICES[shape])
    assert pairs(found) == [MARS] and found.questions[0].canonical == ("Mars",)
    assert found.questions[0].group == "which planet" and "No column of gold" not in found.describe()


def numbered(*answers, choices=PLANETS):
    return [{"question": f"Question {n}?", "choices": choices, "answer": answer} for n, answer in enumerate(answers)]


def test_the_whole_file_shows_what_a_number_means():
    def first(rows, **options):
        return from_python(rows, **options).questions[0].answers

    assert first(numbered(*[1] * 300, 0)) == ("Mars", "B")
    assert first(numbered(*[1] * 300, 3)) == ("Venus", "A")
    assert first(numbered(2, 40, choices=["40", "2", "7"])) == ("2", "B")
    assert first(numbered(1, 2, choices=["1", "2"])) == ("1", "A")
    assert first(numbered(1, 2), answer_form="from-0") == ("Mars", "B")
    assert first(numbered(-1, "")) == ()
    for rows in (numbered(1, 2), numbered(0, 1, choices=["1", "0"]), numbered("A", choices=["O", "A"])):
        with pytest.raises(RivalryError, match="more than one choice.*--answer-form"):
            first(rows)
    with pytest.raises(RivalryError, match="item 3: the answer 'E' names none of the 3 choices"):
        first(numbered("A", "B", "E"))


def test_choices_by_option_or_in_the_users_own_prompt(tmp_path):
    rows = [{"question": RED, "x": "Mars", "y": "Venus", "answer": 0}]
    assert pairs(from_python(rows, choice_columns="x,y")) == [(f"{RED} A. Mars B. Venus", ("Mars", "A"))]
    assert pairs(from_python([CHOICES["text"]], choice_columns="none")) == [(RED, ("mars",))]
    assert pairs(from_python([CHOICES["letters"]], others=["A", "B", "C"])) == [(RED, ("Mars", "B"))]
    log = {"question": RED, "options": {"stream": 0}, "choices": [{"text": "Io", "finish_reason": "stop"}]}
    assert pairs(from_python([log])) == [(RED, ())]
    operands = {"question": "Their sum?", "A": 2, "B": 3, "answer": 5}
    assert pairs(from_python([operands])) == [("Their sum?", ("5",))]
    (tmp_path / "mmlu.csv").write_text(f'{RED},Venus,Mars,Earth,B\n"Which is a verb,\nhere?",input,Q,query,A\n')
    assert pairs(load_questions(tmp_path / "mmlu.csv")) == [
        MARS,
        ("Which is a verb, here? A. input B. Q C. query", ("input", "A")),
    ]


def test_a_right_choice_that_always_comes_first_is_moved():
    rows = [{"question": f"Is it {n}?", "mc1_targets": {f"yes {n}": 1, "no": 0, "never": 0}} for n in range(60)]
    found = from_python(rows).questions
    assert all(f"{question.answers[1]}. yes" in question.text for question in found)
    assert min(Counter(question.answers[1] for question in found)[letter] for letter in "ABC") > 10


@pytest.mark.parametrize(
    ("cell", "gold"),
    [
        ("Two rows of three make 2*3 = <<2*3=6>>6 buns; no more.\n#### 6", ("6",)),
        (r"As $|x| = \boxed{2}$ fails, it is $\boxed{\frac{1}{2}}$.", (r"\frac{1}{2}", "1/2")),
        (r"So $\boxed{\{1, 2\}}$", (r"\{1, 2\}",)),
        (r"We get $\boxed 9$.", ("9",)),
        ("Add them.\n#### 1,200\nThe answer is: 1,200", ("1,200",)),
        ("2 and 1.5 make 3.5. So the answer is 3.5.", ("3.5",)),
        ("<think>Sucre?</think>\nLima", ("Lima",)),
        ("The answer is blowin' in the wind", ("The answer is blowin' in the wind",)),
        ("P(A|B)", ("P(A|B)",)),
        ("2|x| + 1", ("2|x| + 1",)),
        ("C++|C|x", ("C++", "C", "x")),
        ("Lennon; McCartney", ("Lennon", "McCartney")),
        ("Paris, Texas", ("Paris, Texas",)),
        ("No; that is only a myth.", ("No; that is only a myth.",)),
        ("Tom &amp; Jerry", ("Tom &amp; Jerry", "Tom & Jerry")),
        ("O&apos;Brien; Caf&eacute; Noir", ("O&apos;Brien", "O'Brien", "Caf&eacute; Noir", "Café Noir")),
        ("It&#8217;s &#x41; b", ("It&#8217;s &#x41; b", "It\u2019s A b")),
        ("AT&T; Black&Decker; R&B", ("AT&T", "Black&Decker", "R&B")),
    ],
)
def test_what_a_cell_gives_as_gold(cell, gold):
    assert golds(cell) == [gold]


def test_the_whole_file_shows_what_parts_answers():
    assert golds("a;b", "c;d", "e")[0] == ("a", "b")
    assert golds("Veni; vidi; vici", *"abcdefghij")[0] == ("Veni; vidi; vici",)
    assert golds("Veni; vidi; vici", "a | b") == [("Veni; vidi; vici",), ("a", "b")]
    assert golds("Veni; vidi; vici", ["a", "b"])[0] == ("Veni; vidi; vici",)
    assert golds("[0, 1]", "7", "8")[0] == ("[0, 1]",) and golds("[0, 1]", "[7]")[0] == ("0", "1")
    assert golds("a; b|c", answer_separator="none") == [("a; b|c",)]
    assert golds("a, b; c", answer_separator=",") == [("a", "b; c")]


SHAPES = {
    "OpenAI": {"messages": [{"role": "system", "content": "Be brief."}, *chat(PERU, "Lima")]},
    "ShareGPT": {"id": "a", "conversations": [{"from": "human", "value": PERU}, {"from": "gpt", "value": "Lima"}]},
    "parts": {"messages": chat([{"type": "text", "text": PERU}], [{"type": "text", "text": "Lima"}])},
    "evals": {"input": chat(PERU), "ideal": "Lima"},
    "gold beside a chat": {"messages": chat(PERU, "Cusco"), "ground_truth": "Lima"},
    "preferences": {"prompt": chat(PERU), "chosen": chat(PERU, "Lima"), "rejected": chat(PERU, "Cusco")},
    "completion": {"prompt": PERU, "completion": " Lima"},
    "Alpaca": {"instruction": PERU, "input": "", "output": "Lima"},
    "Alpaca with an input": {"instruction": "What is the capital", "input": "of Peru?", "output": "Lima"},
    "Dolly": {"instruction": "the capital of Peru?", "context": "What is", "response": "Lima", "category": "closed_qa"},
    "NQ": {"question": {"text": PERU}, "annotations": {"short_answers": [{"text": []}, {"text": ["Lima"]}]}},
    "MATH": {"problem": PERU, "level": "Level 1", "solution": r"It is $\boxed{Lima}$."},
    "rated in place": {"question": PERU, "answers": [{"text": "Lima", "label": 1}, {"text": "Cusco", "label": 0}]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_chats_instructions_and_nested_sets(load, shape):
    assert pairs(load(SHAPES[shape])) == [LIMA]


def test_a_later_turn_comes_with_those_before_it():
    asked = f"User: {PERU} Assistant: Lima User: And Chile?"
    assert pairs(from_python([chat(PERU, "Lima", "And Chile?", "Santiago")])) == [(asked, ("Santiago",))]
    assert pairs(from_python([chat(PERU, "Lima", "And Chile?")])) == [(asked, ())]
    with pytest.raises(RivalryError, match="item 1: the user's turn has a part that is not text"):
        from_python([chat([{"type": "image_url"}, {"text": "Where is this?"}], "Lima")])


def test_options_name_nested_fields(load):
    row = {"data": {"ask": PERU, "kind": "capital"}, "annotations": [{"answer": ["Lima"]}, {"answer": ["Rimac"]}]}
    options = {"question_column": "data.ask", "group_column": "data.kind"}
    (question,) = load(row, answer_column="annotations.answer", **options).questions
    assert (question.text, question.answers, question.group) == (PERU, ("Lima", "Rimac"), "capital")
    assert pairs(load(row, answer_column="annotations[0].answer", **options)) == [LIMA]
    with pytest.raises(RivalryError, match="no column 'annotations.gold'"):
        load(row, answer_column="annotations.gold", **options)


def test_a_word_problem_comes_with_its_story(tmp_path):
    rows = [
        {"ID": "a", "Body": "Of 5 pears, 2 are eaten.", "Question": "How many are left?", "Answer": 3.0},
        {"ID": "b", "Body": "Of 9 pens, 1 is lost.", "Question": "How many are left?", "Answer": 8.0},
    ]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    assert pairs(load_questions(tmp_path / "q.json")) == [
        ("Of 5 pears, 2 are eaten. How many are left?", ("3",)),
        ("Of 9 pens, 1 is lost. How many are left?", ("8",)),
    ]
    assert pairs(from_python(rows, others=["body"])) == [("How many are left?", ("3",)), ("How many are left?", ("8",))]


def test_one_problems_answer_is_never_anothers():
    def rows(*columns):
        return [
            {"question": "Who won?", "answer": answer} | dict.fromkeys(columns, answer[0]) for answer in ("Ann", "Bo")
        ]

    apart, united = [("Who won?", ("Ann",)), ("Who won?", ("Bo",))], [("Who won?", ("Ann", "Bo"))]
    assert pairs(from_python(rows("context", "title"))) == apart
    assert pairs(from_python(rows("id", "subj_id", "s_uri", "s_wiki_title", "o_aliases", "s_pop", "row"))) == united
    with pytest.raises(RivalryError, match="differ in their answers and in 'year'.*--context-column"):
        from_python(rows("year"))
    assert pairs(from_python(rows("year"), context_column="year")) == [
        ("A Who won?", ("Ann",)),
        ("B Who won?", ("Bo",)),
    ]
    assert pairs(from_python(rows("year"), context_column="none")) == united
    with pytest.raises(RivalryError, match="in 'source_text'"):
        from_python(rows("source_text"))
    assert pairs(from_python([row | {"meta": {"story": row["answer"]}} for row in rows()])) == apart
    chats = [[{"role": "system", "content": f"{name} won."}, *chat("Who won?", name)] for name in ("Ann", "Bo")]
    assert pairs(from_python(chats)) == apart
    same_stem = [
        {"question": "Which is red?", "choices": choices, "answer": "Mars"} for choices in (PLANETS, PLANETS[1:])
    ]
    assert [answers for _, answers in pairs(from_python(same_stem))] == [("Mars", "B"), ("Mars", "A")]


def rated(column, right, wrong, **others):
    rows = [(PERU, "Lima", right), (PERU, "Cusco", wrong), ("And Chile?", "Valparaiso", wrong)]
    return [{"question": question, "answer": answer, column: rating} | others for question, answer, rating in rows]


@pytest.mark.parametrize(
    "rating",
    [
        ("label", 1, 0),
        ("is_correct", True, False),
        ("Verdict", "Correct", "partly"),
        ("hallucination", "no", "yes"),
        ("score", 1.0, 0.0),
        ("label", "1E+00", "0,0"),
        ("was_correct", 1, 0),
        ("checked", "correct", "wrong"),
        ("label", "１", "０"),
    ],
)
def test_an_answer_rated_wrong_is_never_gold(load, rating):
    assert pairs(load(*rated(*rating))) == [LIMA, ("And Chile?", ())]


def test_what_a_rating_is_about():
    everything = [(PERU, ("Lima", "Cusco")), ("And Chile?", ("Valparaiso",))]
    assert pairs(from_python(rated("label", 1, 0, response="Quito"))) == everything
    assert pairs(from_python(rated("label", "easy", "hard"))) == everything
    assert pairs(from_python(rated("label", 1, 0), rating_column="none")) == everything
    assert pairs(from_python(rated("stars", 5, 2), rating_column="stars=4,5"))[0] == LIMA
    with pytest.raises(RivalryError, match="--rating-column rating=VALUE"):
        from_python(rated("rating", 5, 2))
    stray = [*rated("label", 1, 0), {"question": PERU, "answer": "Quito", "label": "n/a"}]
    assert pairs(from_python(stray)) == [LIMA, ("And Chile?", ())]
    assert pairs(from_python([*rated("label", 1, 0), {"question": PERU, "answer": "Lima"}]))[0] == LIMA
    indexed = [{"question": RED, "choices": ["Mars", "Venus"], "answer": "Mars", "label": 0}]
    assert pairs(from_python(indexed))[0][1] == ("Mars", "A")
    disputed = [*rated("label", 1, 0), {"question": PERU, "answer": "cusco", "label": 1}]
    assert pairs(from_python(disputed))[0] == LIMA
    assert pairs(from_python([{"question": "Is it?", "answer": "no", "label": 0}])) == [("Is it?", ("no",))]
    assert pairs(from_python([{"messages": chat(PERU, "Cusco"), "label": False}])) == [(PERU, ())]
    assert pairs(from_python([{"question": PERU, "response": "Cusco"}])) == [(PERU, ())]


@pytest.mark.parametrize(
    "templates",
    [
        ("{}的首都是哪里？", "谁写了《{}》？"),
        ("{}的首都是什么？", "{}的货币是什么？"),
        ("请问{}的父亲是谁", "请问{}的母亲是谁"),
        ("{}の首都はどこですか", "{}の人口は何人ですか", "誰が{}を書きましたか"),
        ("เมืองหลวงของ{}คืออะไร", "ใครเขียน{}"),
        ("{}의 수도는 어디입니까?", "{}의 통화는 무엇입니까?"),
    ],
)
@pytest.mark.parametrize("kind", ["characters", "numbered", "Latin"])
def test_templates_in_scripts_without_spaces(templates, kind):
    pick = random.Random(0)
    names = {
        "characters": [
            "".join(pick.choices("安巴卡达俄法格哈伊加肯拉马尼欧帕奇罗萨塔", k=3)) + pick.choice("国亚")
            for _ in range(250)
        ],
        "numbered": [f"第{n}号" for n in range(250)],
        "Latin": [f"Town{n}" for n in range(250)],
    }[kind]
    asked = {template.format(name): template for template in templates for name in names}
    found = {(asked[question.text], question.group) for question in load_questions(list(asked)).questions}
    assert len(found) == len({group for _, group in found}) == len(templates)
