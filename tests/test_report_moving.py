"""Moving through a study's report: by mouse, by keyboard, by address, and on a phone."""

import re
import shutil
from dataclasses import replace

import pytest
from browsers import PHONE, in_both_browsers, touch, watched_tab
from playwright.sync_api import expect
from test_report import open_view

import rivalry
from rivalry.report.page import write_report

NEAR_A_POINT = """(path) => {
  const { x, y } = path.getPointAtLength(0).matrixTransform(path.getScreenCTM());
  const chart = path.closest(".chart").getBoundingClientRect();
  return [x - chart.x - 4, y - chart.y - 4];
}"""


@in_both_browsers
def test_keys_work_inside_a_detail(page, study):
    view = open_view(page, study, "pairs")
    view.locator(".list a").first.click()
    expect(view.locator(".detail h2")).to_be_focused()
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.closest('.detail') && document.activeElement.tagName") != "H2"


@pytest.mark.parametrize(("way", "phone"), [("Escape", True), ("back", False)])
@in_both_browsers
def test_the_way_back_leads_to_the_same_place(page, study, way, phone):
    page.set_viewport_size(PHONE if phone else {"width": 1280, "height": 400})
    view = open_view(page, study, "pairs")
    view.get_by_role("button", name="Show more").click()
    row, question = view.locator(".list a").nth(70), view.locator(".sides li a").last

    def there_and_back(link):
        link.scroll_into_view_if_needed()
        place = link.bounding_box()
        link.click()
        expect(page.locator(".detail h2:visible")).to_be_focused()
        page.keyboard.press(way) if way == "Escape" else page.go_back()
        expect(link).to_be_focused()
        assert link.bounding_box()["y"] == pytest.approx(place["y"], abs=2)

    there_and_back(row)
    row.click()
    there_and_back(question)


def test_the_address_holds_filters_and_order(page, study):
    view = open_view(page, study, f"questions/{study.questions['correct'].idxmax()}")
    view.get_by_label("Grade").select_option("wrong")
    view.get_by_role("button", name="Confidence").click()
    wrong = study.questions[~study.questions["correct"]].sort_values("answer_probability")
    for _ in range(2):
        expect(view.locator(".count")).to_contain_text(f"{len(wrong)} of")
        expect(view.locator(".detail h2")).to_have_text(wrong["question"].iloc[-1])
        page.reload()
    view.locator(".list a").nth(1).click()
    page.reload()
    expect(view.get_by_label("Grade")).to_have_value("wrong")
    expect(view.locator(".detail h2")).to_have_text(wrong["question"].iloc[-2])


def test_the_results_lead_to_each_pair_of_answers(page, study):
    top = study.tables["competing_answers"].iloc[2]
    open_view(page, study, "results").locator("a[href='#contests/2']").click()
    assert page.locator("#view-contests .detail h2 bdi").all_text_contents() == [top["first"], top["second"]]


def test_a_link_at_the_foot_of_the_results_opens_the_top_of_the_list(page, study):
    open_view(page, study, "results").get_by_role("link", name="Explore the pairs").click()
    expect(page.locator("#view-pairs .list a").first).to_be_in_viewport()


def test_a_phone_shows_every_column(page, study):
    page.set_viewport_size(PHONE)
    for name in ["contests", "pairs", "questions"]:
        heads = open_view(page, study, name).locator(".list th button")
        expect(heads.first).to_be_visible()
        assert all(0 <= (box := head.bounding_box())["x"] <= PHONE["width"] - box["width"] for head in heads.all())


@in_both_browsers
def test_a_tap_near_a_point_of_any_chart_shows_a_few_rounded_values(browser, study):
    with watched_tab(browser, viewport=PHONE, has_touch=True) as page:
        charts = open_view(page, study, "results").locator("figure .chart")
        expect(charts.locator("svg.marks")).to_have_count(len(study.charts), timeout=30_000)
        for chart in charts.all():
            chart.scroll_into_view_if_needed()
            x, y = chart.locator(".role-mark:is(.mark-symbol, .mark-rect, .mark-line) path").last.evaluate(NEAR_A_POINT)
            touch(chart, position={"x": x, "y": y})
            lines = page.locator("#vg-tooltip-element.visible tr").all_text_contents()
            assert 2 <= len(lines) <= 5 and not re.search(r"_|\.\d{5}", " ".join(lines)), chart.get_attribute("id")


@in_both_browsers
def test_search_takes_plain_letters_and_latex_is_copied_whole(page, study, tmp_path, no_figure_files):
    copy = rivalry.load_study(shutil.copytree(study.folder, tmp_path / "run"))
    texts = ["Where is Côte d’Ivoire–Ghana?", *study.questions["question"][1:]]
    write_report(replace(copy, questions=copy.questions.assign(question=texts)))
    view = open_view(page, copy, "questions")
    view.get_by_label("Search").fill("Cote d'Ivoire-Ghana")
    expect(view.locator(".list a")).to_have_text(texts[:1])
    page.get_by_role("link", name="For papers").click()
    page.get_by_text("In LaTeX").click()
    page.get_by_role("button", name="Copy as LaTeX").click()
    page.get_by_role("link", name="Questions").click()
    view.get_by_label("Search").press("ControlOrMeta+v")
    pasted, methods = view.get_by_label("Search").input_value(), (copy.folder / "methods.txt").read_text()
    assert pasted.count(r"\%") == methods.count("%") > 0 and pasted.endswith(methods.strip()[-12:])
