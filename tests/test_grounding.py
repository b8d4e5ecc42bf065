"""The detector that comes with the package, on its real observer."""

import json

import pytest

from rivalry import Detector, RivalryError, set_threshold
from rivalry.results.detector import GROUNDING

POLICY = (
    "Returns: Items can be returned within 30 days of delivery if unused.\n"
    "Shipping: Standard shipping costs $6.50 and is free over $75."
)
CHAT = [{"role": "system", "content": POLICY}, {"role": "user", "content": "How long do I have to return a tent?"}]
RIGHT = "You can return it within 30 days of delivery, as long as it is unused."


@pytest.fixture(scope="module")
def grounding():
    return Detector.load("grounding", dtype="float32")


def test_it_flags_a_changed_number_and_an_added_claim(grounding):
    claim = "We will also send you a prepaid label and a discount code."
    responses = [RIGHT, RIGHT.replace("30", "90"), f"{RIGHT} {claim}"]
    right, changed, added = grounding.judge([CHAT] * 3, responses, explain=[False, True, False])
    assert (right.abstain, right.spans, right.predicts) == (False, [], "supported")
    assert changed.abstain and [span.text for span in changed.spans] == ["90"]
    assert [each.answer[:2] for each in changed.explanation] == ["90", "30"]
    assert added.abstain and added.spans[0].start > len(RIGHT) and "prepaid label" in added.spans[0].text


def test_it_names_the_json_field_that_a_tool_result_does_not_support(grounding):
    result = {"role": "tool", "content": json.dumps({"order_id": 8812, "status": "shipped", "carrier": "FedEx"})}
    chat = [{"role": "user", "content": "Where is my order 8812?"}, result]
    (judged,) = grounding.judge([chat], ['{"status": "shipped", "carrier": "Purolator"}'])
    assert [(span.field, span.text) for span in judged.spans] == [("/carrier", "Purolator")]


def test_it_gives_about_the_same_in_half_precision(grounding):
    half = Detector.load("grounding", dtype="bfloat16")
    (full,), (rounded,) = (each.judge([CHAT], [RIGHT]) for each in (grounding, half))
    assert rounded.p_correct == pytest.approx(full.p_correct, abs=0.02)


def test_it_is_small_has_no_private_part_and_is_never_changed():
    assert sum(path.stat().st_size for path in GROUNDING.iterdir()) < 2e6 and not (GROUNDING / "private").exists()
    with pytest.raises(RivalryError, match="--out"):
        set_threshold("grounding", 0.9)
