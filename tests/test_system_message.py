"""A short-answer detector that is fitted with a system message."""

import shutil

import pytest
from transformers import AutoTokenizer

import rivalry
from rivalry import RivalryError

SYSTEM = 'Be brief.\nReply as {"answer": 1} {% never %}.'
TEMPLATE = (
    "{% for turn in messages %}[{{ turn.role }}] {{ turn.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[model]{% endif %}"
)
QUESTION = {"role": "user", "content": "What is the capital of Peru?"}


def with_template(llama, folder, template):
    (shutil.copytree(llama, folder) / "chat_template.jinja").write_text(template)
    return folder


def system(text):
    return {"role": "system", "content": text}


def test_it_judges_under_its_own_system_message_and_no_other(fit_options, llama, tmp_path):
    model = with_template(llama, tmp_path / "model", TEMPLATE)
    options = {"model": model, "prompt": "{question}", "limit": 200, "answer_tokens": 3, "sae_steps": 2}
    detector = rivalry.fit_detector(**fit_options | options, system=f"{SYSTEM}\n", out=tmp_path / "detector")
    chat = [system(SYSTEM), QUESTION]
    written = AutoTokenizer.from_pretrained(model).apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    assert detector.card.system == SYSTEM and detector.model.render(QUESTION["content"]) == written
    (own,) = detector.ask(QUESTION["content"], explain=False)
    others = [[QUESTION], [system("Be long."), QUESTION], [*chat, QUESTION], [system(SYSTEM)], []]
    judged, *refused = detector.judge([chat, *others], [own.answer] * 6)
    assert judged.p_correct == pytest.approx(own.p_correct, abs=0.01)
    assert all(each.p_correct is None and "system message" in each.reason for each in refused)


def test_an_empty_system_message_is_none(detector):
    empty, other = detector.judge([[system(" "), QUESTION], [system("Be long."), QUESTION]], ["Lima"] * 2)
    assert empty.prompt_tokens and not other.prompt_tokens and "no system message" in other.reason


def test_a_model_that_would_not_see_it_is_refused(fit_options, llama, tmp_path):
    with pytest.raises(RivalryError, match="no chat template, so write the system message into --prompt"):
        rivalry.fit_detector(**fit_options, system=SYSTEM, out=tmp_path / "detector")
    model = with_template(llama, tmp_path / "model", "[user] {{ messages[-1].content }}[model]")
    with pytest.raises(RivalryError, match="leaves out a system message"):
        rivalry.fit_detector(**fit_options | {"model": model}, system=SYSTEM, out=tmp_path / "detector")
