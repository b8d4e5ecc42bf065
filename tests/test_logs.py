"""Logs as people keep them."""

import json

import pandas as pd
import pytest
from logs import conversation, labels_only, shop_log, write_lines

from rivalry.cli import main
from rivalry.detector.reading.sources import sources_of
from rivalry.questions.conversations import turns_of
from rivalry.questions.logs import Log
from rivalry.questions.table import Columns

ROWS = shop_log(60)
LONG = [row | {"response": f"{row['response']} That is what our records show."} for row in labels_only(ROWS)]


def read(source, **columns):
    rows = Log(source, Columns(**columns)).rows(labelled=True)
    return [(sources_of(turns_of(row.messages)), row.response, row.good) for row in rows]


def reply(row):
    return {"role": "assistant", "content": row["response"]}


FORMS = {
    "messages": lambda row, good: {"messages": conversation(row), "response": row["response"], "label": good},
    "ending in the reply": lambda row, good: {
        "messages": [*conversation(row), reply(row)],
        "thumbs": "up" if good else "down",
    },
    "the reply twice": lambda row, good: {
        "messages": [*conversation(row), reply(row)],
        "output": row["response"],
        "is_good": int(good),
    },
    "OpenAI": lambda row, good: {
        "request": {"messages": conversation(row)},
        "response": {"choices": [{"message": reply(row)}]},
        "feedback": "positive" if good else "negative",
    },
    "Ragas": lambda row, good: {
        "user_input": row["question"],
        "retrieved_contexts": [row["context"]],
        "response": row["response"],
        "hallucinated": not good,
    },
    "LangChain": lambda row, good: {
        "query": row["question"],
        "documents": [{"page_content": row["context"]}],
        "answer": row["response"],
        "vote": 1 if good else -1,
    },
    "question and reply twice": lambda row, good: {
        "messages": [*conversation(row), reply(row)],
        "question": row["question"],
        "response": row["response"],
        "thumbs_up": good,
        "thumbs_down": not good,
    },
    "Anthropic": lambda row, good: {
        "request": {"system": row["context"], "messages": conversation(row)[1:]},
        "completion": row["response"],
        "thumbs_value": good,
        "success": True,
    },
    "other columns": lambda row, good: (
        without([row], "context")[0] | {"rag_context": row["context"], "score": 0.5, "success": True}
    ),
    "quoted spans": lambda row, good: row | {"spans": [row["response"][s["start"] :] for s in row["spans"]]},
    "pairs": lambda row, good: row | {"spans": [[s["start"], s["end"]] for s in row["spans"]] or None},
    "RAGTruth": lambda row, good: {
        "query": row["question"],
        "context": row["context"],
        "output": row["response"],
        "labels": row["spans"],
    },
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_usual_forms_read_alike(tmp_path, form, suffix):
    rows, path = [FORMS[form](row, not row["spans"]) for row in ROWS], tmp_path / f"log.{suffix}"
    if suffix == "jsonl":
        write_lines(path, rows)
    else:
        nested = lambda cell: json.dumps(cell) if isinstance(cell, dict) else cell  # noqa: E731
        pd.DataFrame(rows).map(nested).to_csv(path, index=False)
    assert read(path) == read(ROWS) and Log.if_it_is_one(path, Columns())


def test_a_missing_vote_is_no_label_and_a_scale_is_the_users_to_cut():
    votes = [row | {"label": vote} for row, vote in zip(labels_only(ROWS), [1, -1, 0, None], strict=False)]
    assert [good for *_, good in read(votes)] == [True, False, None, None]
    thumbs = [
        row | {"thumbs_up": up, "thumbs_down": down}
        for row, up, down in zip(without(ROWS, "spans"), [1, 0, 0], [0, 1, 0], strict=False)
    ]
    assert [good for *_, good in read(thumbs)] == [True, False, None]
    stars = [row | {"label": count} for row, count in zip(labels_only(ROWS), [1, 4, 5, None], strict=False)]
    assert [good for *_, good in read(stars, rating="label=4,5")] == [False, True, True, None]


@pytest.mark.parametrize(
    ("rows", "is_log"),
    [
        ([{"question": f"Who is {n}?", "answer": "Ann", "correct": n > 0} for n in range(3)], False),
        ([{"instruction": "Name a city.", "response": "Lima"}], False),
        ([{"question": "Who?", "answer": "Ann", "prediction": "Bo"}], False),
        ([{"question": "Who?", "answer": "Ann", "prediction": "Bo", "correct": n > 0} for n in range(2)], False),
        ([{"question": "Who?", "answer": "Ann", "response": "Bo", "label": topic} for topic in "ab"], False),
        ([{"question": "Who?", "context": "Ann.", "answer": "Ann", "thumbs": vote} for vote in ("up", "down")], True),
        ([{"question": "Is it?", "passage": "It is.", "answer": n > 0, "label": n} for n in range(2)], False),
        ([{"question": "Which?", "context": "It.", "choices": ["a", "b"], "label": n} for n in range(2)], False),
        ([{"question": row["question"], "answer": row["response"], "label": row["label"]} for row in LONG], True),
    ],
)
def test_a_question_file_is_not_taken_for_a_log(rows, is_log):
    assert bool(Log.if_it_is_one(rows, Columns())) == is_log


def without(rows, name):
    return [{key: cell for key, cell in row.items() if key != name} for row in rows]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (without(ROWS, "response"), "no column `response`"),
        (without(labels_only(ROWS), "response"), "no column `response`"),
        (without(ROWS, "spans"), "no column `label` or `spans`"),
        (without(without(ROWS, "question"), "context"), "no column `messages`, `question` or `context`"),
        ([*ROWS, ROWS[1] | {"spans": [{"start": 5, "end": 500}]}], "line 61: the span from 5 to 500 does not lie in"),
        ([*ROWS, ROWS[1] | {"spans": [{"start": 0, "end": 3, "text": "Then"}]}], "quotes 'Then'"),
        ([*ROWS, ROWS[1] | {"spans": [{"from": 0}]}], "needs a start and an end"),
        ([*labels_only(ROWS), ROWS[0] | {"label": True}], "labelled good, and has bad spans"),
        ([row | {"spans": []} for row in ROWS], "is bad. A fit takes both kinds"),
        ([row | {"label": False} for row in labels_only(ROWS)], "is good. A fit takes both kinds"),
        ([row | {"label": n % 5 + 1} for n, row in enumerate(labels_only(ROWS))], "--rating-column label=VALUE"),
        (ROWS[:12], "Too few"),
    ],
    ids=range(12),
)
def test_a_bad_log_gets_one_line_before_any_model_is_looked_for(tmp_path, capsys, rows, message):
    log = write_lines(tmp_path / "log.jsonl", rows)
    assert main(["fit", "--questions", str(log), "--model", "/no/model", "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1] and not (tmp_path / "out").exists()


@pytest.mark.parametrize("shape", [str, lambda text: {"text": text}])
def test_a_list_of_paragraphs_is_a_context_and_not_a_list_of_questions(tmp_path, shape):
    row = {"question": "When?", "response": "At noon.", "label": True}
    paragraphs = [shape("It opens at noon."), shape("It shuts at six.")]
    found, expected = (
        read(write_lines(tmp_path / f"{name}.jsonl", [row | {name: paragraphs}])) for name in ("paragraphs", "passages")
    )
    assert found == expected and len(found) == 1 and "shuts at six" in found[0][0].whole
