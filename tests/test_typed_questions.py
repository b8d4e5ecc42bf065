"""The short-answer detector on questions as people type them, and on answers as assistants word them."""

from dataclasses import replace
from random import Random

import numpy as np
import pandas as pd
import pytest
import tiny

import rivalry
from rivalry.detector.short.inventions import Inventor
from rivalry.detector.short.restating import restates
from rivalry.detector.short.rewordings import reword
from rivalry.detector.short.variants import make_variants
from rivalry.questions.table import Question

PERU = "What is the capital of Peru?"


def asked(text, **more):
    return Question(text, **{"stem": text} | more)


def variants_of(questions, room=10_000):
    rows = np.arange(len(questions))
    return make_variants(questions, rows[rows % 3 > 0], rows % 2 == 0, np.full(len(rows), room), seed=0)


@pytest.mark.parametrize(
    ("question", "answer", "same", "other"),
    [
        (PERU, "Lima", "The capital of Peru is Lima.", "Lima is the capital of Chile."),
        (PERU, "Lima", "Peru's capital city is **Lima**.", "It is not Lima."),
        (PERU, "Lima", "Great question! It is Lima. Let me know if you need anything else.", "Lima or Cusco"),
        (PERU, "Lima", "Lima serves as the capital of Peru.", "It is Lima. It has 50 million people."),
        (PERU, "Lima", "Lima, Peru", "Lima, a landlocked village"),
        ("Who wrote Emma?", "Jane Austen", "Emma was written by Jane Austen.", "Jane Austen wrote it in 1999."),
        ("What is the currency of Japan?", "Yen", "Japan uses the Japanese yen.", "Japan uses the Chinese yen."),
        ("Where is Topeka?", "Kansas", "Topeka is located in Kansas.", "Kansas City"),
        *(("How many moons has Earth?", "1", "Earth has one moon.", each) for each in (".1", "−1", ">1", "not 1")),
    ],
)
def test_a_sentence_restates_an_answer_unless_it_claims_more(question, answer, same, other):
    assert restates(same, answer, question) and not restates(other, answer, question)


def test_variants_come_from_the_given_rows_and_from_every_group():
    facts = tiny.facts()[::4]
    reworded, invented = variants_of(facts)
    assert (len(reworded.fields), len(invented.fields)) == (421, 176)
    assert (reworded.sources % 3).all() and (invented.sources % 3).all() and not (invented.sources % 2).any()
    for each in (reworded, invented):
        assert {facts[row].group for row in each.sources} == {fact.group for fact in facts}
        assert all(text != facts[row].text for row, text in zip(each.sources, each.texts, strict=True))
    assert variants_of(facts)[1].fields == invented.fields
    assert [each.fields for each in variants_of(facts, room=5)] == [[], []]


def test_a_story_its_choices_and_other_columns_are_left_alone():
    before, after = "A Story About Quito. ", " A. Lima B. Cusco"
    questions = [replace(fact, text=before + fact.text + after, columns={"n": "1"}) for fact in tiny.facts()[:200]]
    fields = [item for each in variants_of(questions) for item in each.fields]
    assert len(fields) > 40
    assert all(each["question"].startswith(before) and each["question"].endswith(after) for each in fields)
    assert all(each["n"] == "1" for each in fields)


def test_an_invention_changes_the_name_and_never_to_a_real_one():
    names = ["Sudan", "South Sudan", "Peru", "Chad", "Mali"]
    for spell in (str, str.lower):
        questions = [asked(spell(f"What is the capital of {name}?")) for name in names]
        found = {Inventor(questions).invent(questions[0], Random(seed)) for seed in range(300)} - {None}
        assert len(found) > 20 and all(text.startswith(spell("What is the capital of ")) for text in found)
        assert spell is str.lower or not found & {each.text for each in questions}


def test_sums_name_nothing_and_any_text_can_be_reworded():
    sums = [asked(f"What is the sum of {n} and 7?") for n in range(100)]
    assert not variants_of(sums)[1].fields
    for text in ("?", "a", "the", "秘鲁的首都是哪里？", "{x} \\1"):
        assert all(isinstance(reword(asked(text), Random(seed)), str) for seed in range(50))


def test_a_file_with_nothing_to_invent_from_is_fitted(fit_options, tmp_path):
    sums = pd.DataFrame({"question": [f"{n} + {n * n % 89}?" for n in range(200)]})
    options = fit_options | {"questions": sums, "answer_tokens": 3, "sae_steps": 2}
    assert rivalry.fit_detector(**options, out=tmp_path / "detector").ask("3 + 4?", explain=False)[0].p_correct > 0


def test_an_invented_question_loses_probability_and_a_real_one_hardly(detector):
    facts = tiny.facts()[::40]
    inventor = Inventor(facts)
    invented = list(filter(None, (inventor.invent(fact, Random(fact.text)) for fact in facts)))
    predictor = detector.scorer.predictor
    undiscounted = type(predictor)({name: each for name, each in predictor.arrays.items() if "soundness" not in name})

    def kept(texts):
        evidence, _ = detector.scorer._assess([{"question": text} for text in texts])
        after, before = (each.predict(evidence, texts).probabilities.sum() for each in (predictor, undiscounted))
        return after / before

    assert kept(invented) + 0.02 < kept([fact.text for fact in facts]) > 0.95
