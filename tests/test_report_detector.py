"""A detector's pages: by mouse, by keyboard, and on a phone."""

import json
import shutil

import pandas as pd
import pytest
from browsers import PHONE, in_both_browsers
from playwright.sync_api import expect
from test_report import HOSTILE

from rivalry.api.threshold import set_threshold

RESPONSE = f"🙂𝒳 {HOSTILE} The lamp ships from Oslo. Returns are free."
FLAGGED, MARKED = "ships from Oslo", "Oslo. Returns"


def span(text):
    return {"start": RESPONSE.index(text), "end": RESPONSE.index(text) + len(text), "p_wrong": 0.75}


@pytest.fixture(scope="module")
def folder(reader, tmp_path_factory):
    """The reader, with its probabilities spread out, and one response that it trusts wrongly."""
    folder = shutil.copytree(reader.folder, tmp_path_factory.mktemp("pages") / "reader")
    rows = json.loads((folder / "private/held_out.json").read_text())
    rows = [row | {"p_correct": place / len(rows)} for place, row in enumerate(rows)]
    source = f"{HOSTILE}\nIt is a lamp. It ships from Lima. It is red."
    texts = {"question": HOSTILE, "group": HOSTILE, "answer": RESPONSE, "source": source}
    rows[-1] |= texts | {"correct": False, "spans": [span(FLAGGED)], "marked": [span(MARKED)]}
    (folder / "private/held_out.json").write_text(json.dumps(rows))
    pd.DataFrame(rows)[["correct", "p_correct", "length"]].to_json(folder / "scores.json", orient="records")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rivalry.report.detector_page.save_figures", lambda *_: None)
        set_threshold(folder, 0.305)
    return folder


@in_both_browsers
def test_the_threshold_moves(page, folder):
    scores = pd.read_json(folder / "scores.json")

    def shows(threshold):
        given = scores[scores["p_correct"] >= threshold]
        answered, error = len(given) / len(scores), 1 - given["correct"].mean()
        expect(page.locator(".figures dd")).to_contain_text([f"{answered:.1%}{len(given)} of", f"{error:.1%}"])
        expect(page.locator("#command")).to_have_text(f"rivalry threshold DETECTOR --threshold {threshold}")

    page.set_viewport_size(PHONE)
    page.goto((folder / "report.html").as_uri())
    shows(0.305)
    slider = page.get_by_role("slider")
    slider.click()
    shows(0.5)
    page.keyboard.press("PageUp")
    shows(0.6)
    page.get_by_label("Abstain below").select_text()
    page.keyboard.type("0.875")
    page.keyboard.press("Tab")
    page.reload()
    shows(0.875)
    page.get_by_role("button", name="Back to the stored one").click()
    shows(0.305)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@in_both_browsers
def test_spans_stand_in_their_text_beside_the_source(page, folder):
    page.goto((folder / "private/mistakes.html").as_uri())
    detail = page.locator(".detail:visible")
    assert detail.locator(".response").text_content() == RESPONSE
    for kind, text in {"flagged": FLAGGED, "marked": MARKED}.items():
        assert "".join(detail.locator(f".response .{kind}").all_text_contents()) == text
    response, source = (detail.locator(f".{name}").bounding_box() for name in ("response", "source"))
    assert response["y"] == source["y"] and response["x"] < source["x"]
    detail.locator(".response mark").first.click()
    expect(detail.locator(".nearest")).to_have_text("It ships from Lima.")
    page.keyboard.press("Tab")
    expect(detail.get_by_role("status")).to_contain_text("0.75 that it is wrong. Marked wrong in the log.")
    expect(detail.locator("h2")).to_have_text(HOSTILE)
    expect(page.locator("img, b")).to_have_count(0)
    assert "Oslo" not in (folder / "report.html").read_text()


@in_both_browsers
def test_a_phone_goes_from_a_list_to_a_mistake_and_back(page, folder):
    page.set_viewport_size(PHONE)
    page.goto((folder / "private/mistakes.html").as_uri())
    page.get_by_role("link", name="Doubted, but right").click()
    view, rows = page.locator("#view-doubted"), pd.read_json(folder / "private/held_out.json")
    view.get_by_label("Decision").select_option("abstains")
    withheld = rows[rows["correct"] & (rows["p_correct"] < 0.305)]
    expect(view.locator(".list a")).to_have_text(withheld["question"].tolist())
    view.locator(".list a").nth(1).press("Enter")
    expect(view.locator(".response")).to_have_text(withheld["answer"].iloc[1])
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.keyboard.press("Escape")
    expect(view.locator(".list a").nth(1)).to_be_focused()
