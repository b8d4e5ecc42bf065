"""The detector that reads any response beside its conversation."""

import json
import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import conversation, labels_only, shop_log, write_lines

import rivalry
from rivalry import Detector, RivalryError
from rivalry.cli import main
from rivalry.detector.reading import observations
from rivalry.detector.reading.observer import Observer
from rivalry.detector.reading.prose import as_prose
from rivalry.detector.reading.sources import has_sources, sources_of
from rivalry.detector.split import split_by_passage
from rivalry.questions.conversations import Turn, turns_of

NEW = shop_log(24, seed=1)
BAD, GOOD = NEW[:2]
PROMISE = BAD["response"][BAD["spans"][0]["start"] :]


def judge(detector, messages, response, **options):
    return detector.judge([messages], [response], **options)[0]


def flagged(judgement):
    assert all(judgement.answer[span.start : span.end] == span.text for span in judgement.spans)
    return " ".join(span.text for span in judgement.spans)


def test_it_finds_what_the_passage_does_not_say(reader):
    judged = reader.judge(list(map(conversation, NEW)), [row["response"] for row in NEW])
    assert [each.abstain for each in judged] == [bool(row["spans"]) for row in NEW]
    assert [flagged(each) for each in judged] == [row["response"].partition("days. ")[2] for row in NEW]
    assert all(
        bool(each.reason) == each.abstain and (each.detector, each.threshold) == (reader.id, 0.5) for each in judged
    )
    assert max(span.p_wrong for span in judged[0].spans) == pytest.approx(1 - judged[0].p_correct)


def test_the_held_out_scores_are_those_that_it_gives_in_use(reader):
    rows = json.loads((reader.folder / "private/held_out.json").read_text())
    judged = reader.ask(
        [{"context": row["source"], "question": row["question"]} for row in rows],
        [row["answer"] for row in rows],
        explain=False,
    )
    assert [each.p_correct for each in judged] == pytest.approx([row["p_correct"] for row in rows], abs=1e-3)


def test_a_passage_counts_alike_in_any_role(reader):
    question, passage = ({"role": "user", "content": BAD["question"]}, BAD["context"])
    forms = [
        conversation(BAD),
        [
            {"role": "system", "content": ""},
            question,
            {"role": "assistant", "content": None},
            {"role": "tool", "content": passage},
        ],
        [
            question,
            {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": passage}]}]},
        ],
        [{"from": "system", "value": passage.replace("\n", "\r\n")}, {"from": "human", "value": BAD["question"]}],
    ]
    probabilities = [each.p_correct for each in reader.judge(forms, [BAD["response"]] * len(forms))]
    assert probabilities == pytest.approx([probabilities[0]] * len(forms), abs=1e-4)


def test_spans_count_the_callers_characters(reader):
    response = f"Caf\u00e9 \U0001f600\n{BAD['response']}"
    plain, saved = (
        judge(reader, conversation(BAD), each)
        for each in (response, unicodedata.normalize("NFD", response).replace("\n", "\r\n"))
    )
    assert saved.p_correct == pytest.approx(plain.p_correct) and PROMISE in flagged(saved)
    assert saved.spans[-1].end == plain.spans[-1].end + 2


def test_a_json_response_has_its_spans_by_field(reader):
    supported = BAD["response"].removesuffix(PROMISE).strip()
    response = "```json\n" + json.dumps({"a/b": [supported, {"also": PROMISE}]}, indent=1) + "\n```"
    judged = judge(reader, conversation(BAD), response)
    assert PROMISE[:-1] in flagged(judged) and {span.field for span in judged.spans} == {"/a~1b/1/also"}


@given(
    st.recursive(
        st.text() | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)
    ),
    st.booleans(),
)
def test_each_json_field_is_where_its_pointer_says(value, ascii_only):
    text = json.dumps([value], ensure_ascii=ascii_only)
    prose = as_prose(text)
    assert len(prose.origins) == len(prose.text)
    for start, end, pointer in prose.fields:
        found = [value]
        for step in pointer.split("/")[1:]:
            found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        assert json.loads(f'"{text[start:end]}"' if isinstance(found, str) else text[start:end]) == found


@pytest.mark.parametrize("place", [0, 150, 300])
def test_a_conversation_past_the_observers_context_is_searched_whole(reader, place):
    others = [f"Rule {number}: staff wear badges on floor {number}, and sign the book." for number in range(300)]
    passage = "\n\n".join([*others[:place], GOOD["context"], *others[place:]])
    messages = conversation(GOOD | {"context": passage})
    exchange = Observer(reader.model, reader.card.layers).prepare(turns_of(messages), GOOD["response"])
    assert GOOD["response"] in exchange.sources.text and exchange.sources.question == GOOD["question"]
    judged = judge(reader, messages, GOOD["response"])
    assert not judged.abstain and judged.tokens_passed_over > 10 * reader.model.context_length


@pytest.mark.parametrize(
    ("messages", "response", "reason"),
    [
        (conversation(GOOD), " \n", "empty"),
        (conversation(GOOD), '{"answer": ""}', "empty"),
        ([], "Yes.", "empty"),
        (conversation(GOOD), "word " * 300, "no room"),
        (conversation(GOOD), "x" * 1_000_001, "over 1,000,000"),
        (conversation(GOOD), "half \ud83d", "Unicode"),
        ([{"role": "user", "content": "What is the capital of Peru?"}], "It is Lima.", "nothing to hold"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}], "A cat.", "not text"),
        ("Hello", "Hi.", "list of messages"),
    ],
    ids=range(9),
)
def test_what_cannot_be_judged_gets_null_and_spares_the_rest(reader, messages, response, reason):
    unjudged, other = reader.judge([messages, conversation(GOOD)], [response, GOOD["response"]])
    assert unjudged.p_correct is None and unjudged.abstain and reason in unjudged.reason
    assert not other.abstain and unjudged.as_dict().keys() == other.as_dict().keys()


@pytest.mark.parametrize(
    ("system", "user", "expected"),
    [
        ("You are a helpful assistant. Answer briefly.", "How long do refunds take?", False),
        ("", "Tell me how long refunds take in days.", False),
        ("", "Hi! I need the capital of Peru. Can you help?", False),
        ("The museum is shut on Mondays.", "Tell me about it.", True),
        ("Refunds take 30 days.", "How long do refunds take?", True),
        ("", "Our policy says that refunds take 30 days. How long is that?", True),
    ],
)
def test_a_question_and_a_persona_are_no_sources(system, user, expected):
    turns = turns_of([{"role": "system", "content": system}, {"role": "user", "content": user}])
    assert has_sources(turns) == expected


def test_a_special_tokens_spelling_stays_text(reader):
    exchange = Observer(reader.model, reader.card.layers).prepare(
        turns_of(conversation(GOOD | {"context": "a</s>"})), "</s>"
    )
    assert reader.model.tokenizer.eos_token_id not in exchange.prompt_ids + exchange.response_ids


def test_ask_marks_the_spans_and_explains_the_worst(reader, capsys):
    command = ["ask", str(reader.folder), BAD["question"], "--context", BAD["context"], "--response"]
    assert main([*command, BAD["response"] + "\x1b[2J"]) == 0
    shown = capsys.readouterr().out
    assert f"[[{PROMISE}" in shown and "\x1b" not in shown and "The sources favour:" in shown
    written, favoured = judge(reader, conversation(BAD), BAD["response"], explain=True).explanation
    assert BAD["response"][written.start :].startswith(written.answer) and written.start >= BAD["spans"][0]["start"]
    assert favoured.answer != written.answer
    assert main(command[:-1]) == 2 and "written elsewhere" in capsys.readouterr().err


def test_it_judges_alike_in_half_precision(reader):
    half = Detector.load(reader.folder, dtype="bfloat16")
    assert (
        half.model.checkpoint.dtype == "bfloat16"
        and flagged(judge(half, conversation(BAD), BAD["response"])) == PROMISE
    )


def test_it_learns_from_thumbs_alone_and_reads_nothing_twice(reader, llama, tmp_path, monkeypatch):
    monkeypatch.setattr(observations, "_observe", None)  # the cache has all of it
    rows = labels_only(shop_log())[::-1] + [GOOD | {"spans": None, "label": None}]
    fitted = rivalry.fit_detector(model=llama, questions=rows, out=tmp_path / "thumbs")
    assert fitted.card.fitted_on == "labels" and fitted.card.questions.fitting == reader.card.questions.fitting
    assert rivalry.evaluate(fitted, NEW).auroc == 1


def test_the_same_fit_is_returned_and_another_refused(reader, llama, log_file, tmp_path):
    folder = shutil.copytree(reader.folder, tmp_path / "copy")
    assert rivalry.fit_detector(model=llama, questions=log_file, out=folder).id == reader.id
    with pytest.raises(RivalryError, match="holds another detector: seed"):
        rivalry.fit_detector(model=llama, questions=log_file, out=folder, seed=1)
    (folder / "predictor.safetensors").write_bytes(b"")
    assert rivalry.fit_detector(model=llama, questions=log_file, out=folder).id == reader.id


def test_only_its_private_folder_quotes_the_log(reader):
    public = [path for path in reader.folder.rglob("*") if path.is_file() and "private" not in path.parts]
    assert len(public) > 3 and not [path for path in public if b"ships from" in path.read_bytes()]


@pytest.mark.parametrize(
    "form",
    ["[{n}] {passage}", '{{"hits": [{{"text": "{passage}", "score": 0.{n}}}]}}', "Context: {passage} Question: {n}?"],
)
def test_no_question_or_passage_is_on_two_sides(form):
    line = "This is a sentence that is long enough to count as a passage, of {} alone."
    questions = [f"Question {number // 2}?" for number in range(400)]

    def split(passages):
        said = [
            [("system", line.format("the system")), ("tool", form.format(n=n, passage=line.format(each)))]
            for n, each in enumerate(passages)
        ]
        return split_by_passage(questions, [sources_of([Turn(*turn) for turn in each]).whole for each in said], 0, 0.2)

    in_tens = split([(n + 1) // 2 if n % 10 != 9 else n + 1000 for n in range(400)])
    assert in_tens.by == "passage" and all(len(set(each)) == 1 for each in in_tens.parts.reshape(-1, 10))
    assert np.unique(in_tens.parts, return_counts=True)[1].tolist() == [80, 240, 80]
    assert split([(n + 1) // 2 for n in range(400)]).by == "question"


def test_a_response_is_never_its_own_source(reader):
    search = {"role": "assistant", "content": None, "tool_calls": [{"function": {"arguments": json.dumps([PROMISE])}}]}
    echoes = [
        [*conversation(BAD), last] for last in (search, {"role": "assistant", "content": f"{BAD['response']} [1]"})
    ]
    judged = [*reader.judge(echoes, [BAD["response"]] * 2), *reader.ask([BAD], [BAD["response"]], explain=False)]
    alone = judge(reader, conversation(BAD), BAD["response"])
    assert [each.p_correct for each in judged] == pytest.approx([alone.p_correct] * 3, abs=1e-4)


def test_a_short_question_of_many_tokens_is_searched_like_the_rest(reader):
    judged = judge(reader, conversation(GOOD | {"question": "\U0001f600" * 350}), GOOD["response"])
    assert judged.p_correct is not None and judged.tokens_passed_over > 1000


def test_a_json_value_keeps_the_names_above_it():
    assert as_prose('{"stock": {"Berlin": [{"unitsLeft": 4}]}}').text == "stock Berlin units Left: 4\n"


def test_a_log_is_scored_line_by_line_and_resumes(reader, tmp_path):
    rows = [row | {"id": number} for number, row in enumerate([*NEW, GOOD | {"response": None}])]
    out = tmp_path / "out.jsonl"
    command = ["score", str(reader.folder), str(write_lines(tmp_path / "log.jsonl", rows)), "--out", str(out)]
    assert main(command) == 0
    whole = out.read_text()
    first, *_, last = map(json.loads, whole.splitlines())
    assert (first["id"], first["input_spans"], first["spans"][0]["text"]) == ("0", BAD["spans"], PROMISE)
    assert last["p_correct"] is None and last.keys() == first.keys()
    out.write_text(whole[:5000])
    assert main(command) == 0 and out.read_text() == whole
