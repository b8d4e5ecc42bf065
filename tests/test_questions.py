import csv
import json
from collections import Counter

import huggingface_hub
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rivalry import RivalryError
from rivalry.questions.cells import one_line
from rivalry.questions.prompts import DEFAULT_PROMPT, Prompt
from rivalry.questions.sources import load_questions
from rivalry.questions.table import Columns, with_extra

ROWS = [
    ("Who wrote Tartuffe, the play?", "Molière"),
    ('Which novel has "Big Brother"?', "1984"),
    ("Bond's number?", "007"),
    ("Namibia's code?", "NA"),
    ("Python's null?", "None"),
]
EXPECTED = [(question, (answer,)) for question, answer in ROWS]


def read(path, content=None, **columns):
    if content is not None:
        path.write_text(content, encoding="utf-8")
    return [(q.text, q.answers) for q in load_questions(path, Columns(**columns)).questions]


def write_table(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("name", "separator"), [("q.csv", ","), ("q.CSV", ";"), ("q.tsv", "\t"), ("q.txt", "\t")])
def test_tables_as_people_save_them(tmp_path, name, separator, encoding):
    rows = [["Questions"], [], [" Question", "Correct Answer"], *ROWS[:2], ["", ""], *ROWS[2:]]
    assert read(write_table(tmp_path / name, rows, encoding, delimiter=separator)) == EXPECTED


def test_other_formats(tmp_path):
    records = [{"question": question, "answer": answer} for question, answer in ROWS]
    assert read(tmp_path / "q.json", json.dumps({"version": 1, "data": records}, indent=2)) == EXPECTED
    assert read(tmp_path / "q.jsonl", "\n\n".join(map(json.dumps, records)).replace('"1984"', "1984")) == EXPECTED
    assert read(tmp_path / "q.json", pd.DataFrame(records).to_json()) == EXPECTED
    assert read(tmp_path / "q.csv", pd.DataFrame(records).assign(kind="question").to_csv()) == EXPECTED
    pd.DataFrame(records).to_parquet(tmp_path / "q.parquet")
    assert read(tmp_path / "q.parquet") == EXPECTED
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for question, answer in [("Question", "Answer"), *ROWS]:
        sheet.append([question, 1984 if answer == "1984" else answer])
    book.save(tmp_path / "q.xlsx")
    assert read(tmp_path / "q.xlsx") == EXPECTED
    assert [(q.text, q.answers) for q in load_questions(pd.DataFrame(records)).questions] == EXPECTED


def test_bare_quotes_in_tab_separated_text_swallow_no_row(tmp_path):
    content = 'question\tanswer\n"Heroes is by?\tBowie\nHow long is an LP?\t12"\n"Help" is by?\tBeatles\n'
    assert [text for text, _ in read(tmp_path / "q.tsv", content)] == [
        '"Heroes is by?',
        "How long is an LP?",
        '"Help" is by?',
    ]


@pytest.mark.parametrize(
    "cell",
    ['["a, b", "7"]', "['a, b', 7]", "['a, b' '7']", "a, b | 7", '{"text": ["a, b", "7"], "answer_start": [3, 9]}'],
)
def test_aliases_in_one_cell(tmp_path, cell):
    assert read(write_table(tmp_path / "q.csv", [["question", "answers"], ["Q?", cell]])) == [("Q?", ("a, b", "7"))]


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Cf"]), max_size=20), min_size=1, max_size=5
    ),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_a_table(tmp_path_factory, texts, separator):
    rows = [[f"{text} number {n}?", json.dumps([f"is {text}"])] for n, text in enumerate(texts)]
    path = write_table(tmp_path_factory.mktemp("any") / "q.csv", [["question", "answers"], *rows], delimiter=separator)
    assert read(path) == [(one_line(row[0]), (one_line(f"is {text}"),)) for row, text in zip(rows, texts, strict=True)]


def test_repeats_merge_unless_they_are_different_problems(tmp_path):
    path = tmp_path / "q.csv"
    path.write_text("question,answer,Passage\nWho?,Ann,one\n Who? ,Bo,two\nWho?,Ann,one\n")
    assert read(path) == [("Who?", ("Ann",)), ("Who?", ("Bo",))]
    merged = load_questions(path, Columns(context="none"))
    assert [q.answers for q in merged.questions] == [("Ann", "Bo")] and "2 repeated rows" in merged.describe()
    apart = load_questions(path, Columns(others=["passage"])).questions
    assert [Prompt("{passage}: {question} {{}}").render(q.fields) for q in apart] == ["one: Who? {}", "two: Who? {}"]


def test_popqa_in_the_hubs_form(tmp_path, monkeypatch):
    header = ["id", "subj", "prop", "obj", "s_aliases", "o_aliases", "question", "possible_answers"]
    row = [
        1,
        "Ada Row",
        "occupation",
        "poet",
        '["A. Row"]',
        '["bard"]',
        "What is Ada Row's occupation?",
        '["poet", "bard"]',
    ]
    path = write_table(tmp_path / "test.tsv", [header, row], delimiter="\t")
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda *names, repo_type: {("akariasai/PopQA", "test.tsv", "dataset"): path}[*names, repo_type],
    )
    (question,) = load_questions("popqa").questions
    assert (question.answers, question.canonical, question.group) == (("poet", "bard"), ("poet",), "occupation")


SQUAD = {"text": "Ann", "answer_start": 0}
WELL_KNOWN = {
    "nq_open.jsonl": {"question": "Who?", "answer": ["Ann", "Anne"]},
    "squad.json": {
        "version": "v2.0",
        "data": [
            {
                "title": "People",
                "paragraphs": [
                    {
                        "context": "Ann did.",
                        "qas": [
                            {
                                "question": "Who?",
                                "answers": [SQUAD, SQUAD | {"text": "Anne"}],
                                "plausible_answers": ["Bo"],
                            }
                        ],
                    }
                ],
            }
        ],
    },
    "squad_hub.jsonl": {"question": "Who?", "answers": {"text": ["Ann", "Anne"], "answer_start": [0, 0]}},
    "triviaqa.json": {
        "Data": [{"Question": "Who?", "Answer": {"Value": "Ann", "Aliases": ["Anne"], "Type": "WikipediaEntity"}}],
        "Version": 1.0,
    },
    "truthfulqa.csv": "Question,Best Answer,Best Incorrect Answer,Correct Answers,Incorrect Answers\nWho?,Ann,Bo,Ann; Anne,Bo; Cy",
    "sciq.jsonl": {"question": "Who?", "distractor1": "Bo", "correct_answer": "Ann | Anne", "support": "Ann did."},
    "halueval.jsonl": {"question": "Who?", "hallucinated_answer": "Bo", "right_answer": "Ann | Anne"},
    "squad_from_pandas.csv": "question,answers\nWho?,\"{'text': ['Ann', 'Anne'], 'answer_start': [0, 0]}\"",
    "columns.json": {"question": ["Who?"], "answer": [["Ann", "Anne"]]},
    "by_id.json": {"q1": {"question": "Who?", "answers": ["Ann", "Anne"]}},
    "titled.csv": "Questions:,1\nquestion,answer\nWho?,Ann | Anne",
    "simpleqa.csv": "metadata,problem,answer\n{},Who?,Ann | Anne",
}


@pytest.mark.parametrize("name", WELL_KNOWN)
def test_well_known_sets_need_no_options(tmp_path, name):
    content = WELL_KNOWN[name]
    assert read(tmp_path / name, content if name.endswith(".csv") else json.dumps(content)) == [
        ("Who?", ("Ann", "Anne"))
    ]


def test_a_nested_question_keeps_its_passage_and_a_withheld_answer_is_none(tmp_path):
    (tmp_path / "squad.json").write_text(json.dumps(WELL_KNOWN["squad.json"]))
    (question,) = load_questions(tmp_path / "squad.json", Columns(others=["context"])).questions
    assert question.fields == {"context": "Ann did.", "question": "Who?"}
    assert read(tmp_path / "q.jsonl", '{"question": "Who?", "answer": {"value": "<unk>", "aliases": []}}') == [
        ("Who?", ())
    ]
    assert read(tmp_path / "q.csv", "question,answer\nWhich show?,Steins;Gate") == [("Which show?", ("Steins;Gate",))]


def test_a_choice_is_not_gold_and_a_heading_hides_no_question(tmp_path):
    assert read(tmp_path / "q.csv", "question,A,B\nWho?,Bo,Ann") == [("Who? A. Bo B. Ann", ())]
    assert len(read(tmp_path / "q.txt", "Who?\nWhy?\nQuestions:\nWhen?")) == 4
    (tmp_path / "q.csv").write_text("My quiz\nquestion\nWho?")
    assert "1 rows above the header" in load_questions(tmp_path / "q.csv").describe()


def test_quoted_lists_survive_a_bare_quote_elsewhere(tmp_path):
    content = 'question\tanswers\n"Jaws" is by?\t"[""Ann"", ""Bo""]"\n'
    assert read(tmp_path / "q.tsv", content) == [('"Jaws" is by?', ("Ann", "Bo"))]


def test_public_files(public_data):
    assert load_questions(public_data / "popqa_hub_head.tsv").questions[0].canonical == ("politician",)
    assert len(load_questions(public_data / "popqa.jsonl").questions) == 13_068
    assert load_questions(public_data / "efficientqa_rated.jsonl").roles["answers"] == ["answer"]


def test_other_columns_come_through_and_a_clash_loses_nothing(tmp_path):
    (tmp_path / "q.jsonl").write_text('{"question": "Who?", "answer": "Ann", "n": 7, "zip": "007", "at": [1.5, NaN]}')
    (question,) = load_questions(tmp_path / "q.jsonl").questions
    assert json.dumps(question.extra) == '{"n": 7, "zip": "007", "at": [1.5, null]}'
    assert with_extra({"key": 0}, {"key": 1, "input_key": 2}) == {"key": 0, "input_input_key": 1, "input_key": 2}


def test_facts():
    facts = load_questions("facts")
    sizes = Counter(fact.group for fact in facts.questions)
    assert sizes.total() >= 4000 and len(sizes) >= 8 and min(sizes.values()) >= 100 and not facts.merged
    assert all(fact.answers and fact.text not in DEFAULT_PROMPT for fact in facts.questions)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.csv", "", "no questions"),
        ("q.csv", "text,label\nWho?,Ann\n", "'text', 'label'.*--question-column"),
        ("q.csv", "question,answer,gold\nWho?,a,b\n", "'answer' and 'gold'.*--answer-column"),
        ("q.csv", "question,answer\nWho?,a\n,b\n", "row 3: the question is empty"),
        ("q.csv", "question,answer\nWho, me?,a\n", "row 2 has more cells"),
        ("q.csv", 'question,answer\n"Who?,a\nWhy?,b\n', "quotation mark"),
        ("q.csv", "question,answer\nWho?,['a\n", "row 2.*not a valid one"),
        ("q.jsonl", '{"question": "a"}\n{"question": \n', "line 2"),
        ("q.json", "[" * 100_000, "nested too deeply"),
        ("q.jsonl", '{"question": "%s"}' % ("a" * 1_000_001), "line 1: a cell has over 1,000,000"),
        ("q.json", '{"data": [{"paragraphs": [{"qas": [{"question": ""}]}]}]}', "item 1, paragraph 1, question 1"),
        ("q.csv", "Frage,Antwort\nWer?,Ann\nWelcher Buchstabe?,Q\nWas?,Bo", "'Frage', 'Antwort'.*--question-column"),
        ("q.tsv", 'question\tanswer\n"Heroes is by?\tBowie\nHow long?\t12"\n', "quotation mark"),
        ("q.jsonl", r'{"question": "Who \ud83d"}', "line 1: the text has half of a character"),
        ("q.xlsx", "not a workbook", "Can't read"),
        ("q.parquet", "not a table", "Can't read"),
        ("q.docx", "", "must end in"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_name_their_cause(tmp_path, name, content, cause):
    with pytest.raises(RivalryError, match=cause):
        read(tmp_path / name, content)
