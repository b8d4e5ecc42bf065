"""The pages, driven in a headless browser that has no network."""

import csv
import io
import re
import shutil
import subprocess
from dataclasses import replace

import altair as alt
import pandas as pd
import pytest
from playwright.sync_api import expect

import rivalry
from rivalry.report import exports
from rivalry.report.comparison import write_comparison
from rivalry.report.page import write_report

HOSTILE = "</script><img src=x onerror=alert(1)><b>bold</b> {{7*7}} \\input{x} 50% $&_ مرحبا"


def open_view(page, study, view):
    page.goto(f"{(study.folder / 'report.html').as_uri()}#{view}")
    return page.locator(f"#view-{view.partition('/')[0]}")


def test_every_chart_draws_and_answers_the_pointer(page, study):
    view = open_view(page, study, "results")
    expect(view.locator("figure svg.marks")).to_have_count(len(study.charts))
    expect(view.locator(".verdict")).to_contain_text([verdict["detail"] for verdict in study.verdicts])
    view.locator("#controlled_1_excess_gap .mark-symbol.role-mark path").first.hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text(re.compile(r"95% from\s*.?0\.\d{3}\s*to"))


def test_pairs_filter_sort_and_link_to_questions(page, study):
    view = open_view(page, study, "pairs")
    steered = study.tables["steered_pairs"].pivot(index="pair", columns="kind")
    effects = steered["changed", "rival"] - steered["changed", "matched"]
    view.get_by_label("Effect").select_option("steered")
    expect(view.locator(".list tbody tr")).to_have_count(len(effects))
    view.get_by_role("button", name="Effect").click()
    view.locator(".list a").first.click()
    title = view.locator(".detail h2")
    expect(title).to_be_focused()
    first, second, layer = map(int, re.findall(r"\d+", title.inner_text()))
    assert effects[steered["feature_a", "rival"] == first].item() == effects.max()
    expect(view.locator(".detail canvas")).to_be_visible()
    expect(view.locator(".detail")).to_contain_text("Its axis changed")

    view.locator(".sides li a").first.click()
    expect(page.locator("#view-questions .detail")).to_contain_text("Rival features active here")
    lead = study.features(layer)[:, [first, second]].toarray() @ [1, -1]
    assert lead[int(page.url.rpartition("/")[2])] > 0.9 * lead.max()
    page.locator("#view-questions .detail table a").first.click()
    expect(view).to_be_visible()
    view.get_by_label("Effect").select_option("steered")
    view.get_by_label("Layer").select_option(str(3 - layer))
    expect(view.locator(".count")).to_contain_text("0 of")


def test_questions_are_searched_and_opened_by_keyboard(page, study):
    view = open_view(page, study, "questions")
    table = study.questions
    expect(view.locator(".count")).to_have_text(f"{len(table)} of {len(table)}")
    view.get_by_role("button", name="Show more").press("Enter")
    expect(view.locator(".list tbody tr")).to_have_count(100)
    view.get_by_label("Grade").select_option("right")
    view.get_by_label("Search").fill("CURRENCY")
    wanted = table[table["question"].str.contains("currency") & table["correct"]]
    expect(view.locator(".list a")).to_have_text(wanted["question"].tolist())
    while page.evaluate("document.activeElement.tagName") != "A":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(view.locator(".detail h2")).to_be_focused()
    expect(view.locator(".detail")).to_contain_text(wanted["question"].iloc[0])
    page.keyboard.press("Escape")
    expect(view.locator(".list a").first).to_be_focused()


@pytest.mark.parametrize("view", ["results", "pairs", "questions/0", "paper"])
def test_a_phone_needs_no_sideways_scrolling(page, study, view):
    page.set_viewport_size({"width": 360, "height": 700})
    expect(open_view(page, study, view).locator("table:visible").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_users_text_stays_text(page, study, tmp_path):
    hostile = rivalry.load_study(shutil.copytree(study.folder, tmp_path / "run"))
    hostile.summary["questions"]["name"] = HOSTILE
    hostile.tables["features"]["promotes"] = [[HOSTILE]] * len(hostile.tables["features"])
    hostile.tables["steered_answers"]["after"] = HOSTILE
    texts = dict.fromkeys(["question", "answer", "group"], HOSTILE) | {"gold": [[HOSTILE]] * len(study.questions)}
    write_report(replace(hostile, questions=hostile.questions.assign(**texts)))
    for view in ("pairs", "questions/3"):
        expect(open_view(page, hostile, view).locator(".detail")).to_contain_text(HOSTILE)
        expect(page.locator("h1")).to_contain_text(HOSTILE)
        expect(page.locator("img, b:text('bold')")).to_have_count(0)
    page.goto(write_comparison([hostile, study], tmp_path / "both.html").as_uri())
    expect(page.locator("figure svg.marks")).to_have_count(3)
    expect(page.locator("tbody").first).to_contain_text(HOSTILE)
    expect(page.locator("img, b")).to_have_count(0)
    assert "<img" not in hostile._repr_html_() and "&lt;img" in hostile._repr_html_()
    assert r"\textbackslash{}input\{x\} 50\% \$\&\_" in (hostile.folder / "verdicts.tex").read_text()


@pytest.fixture
def oddly_named(study, tmp_path):
    copy = rivalry.load_study(shutil.copytree(study.folder, tmp_path / "run\x1b"))
    copy.summary["questions"]["name"] = "问题 \x1b[2J Molière–Łódź ő ð\udce9 🙂_.csv"
    copy.summary["verdicts"][0]["claim"] = "Questions with 来源 = <web> have more rivalry"
    return copy


def test_any_name_gives_a_report_and_a_comparison(oddly_named, tmp_path):
    write_comparison([oddly_named, oddly_named], tmp_path / "both.html")
    assert "问题 \\u001b[2J" in (tmp_path / "both-figures/gap.svg").read_text()
    assert "问题 \\u001b[2J" in exports.methods_paragraph(oddly_named)
    latex = exports.latex_table(oddly_named)
    assert latex.isascii() and r"(U+95EE)(U+9898)" in latex and r"Moli\`{e}re--\L{}\'{o}d\'{z}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="it needs pdflatex")
def test_the_table_compiles_under_any_name(oddly_named, tmp_path):
    opening = r"\documentclass{article}\usepackage{booktabs, graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{opening}\n{exports.latex_table(oddly_named)}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert (tmp_path / "paper.pdf").stat().st_size


def test_a_run_with_no_gold_and_too_few_questions_still_opens(page, run, study):
    tiny = run(questions=study.questions["question"].tolist(), limit=5)
    expect(open_view(page, tiny, "pairs")).to_contain_text("Not run: the choosing and the reporting part")
    expect(open_view(page, tiny, "questions").locator(".list a")).to_have_count(5)
    assert "grade" not in page.inner_text("#view-questions").lower()


def test_csv_cells_are_never_formulas_and_numbers_stay_numbers():
    table = pd.DataFrame({"text": ["=1+1", " @SUM(A1)", "-2", "+x", "a=b"], "number": [-1.5, 2, 3, 4, 5]})
    rows = list(csv.reader(io.StringIO(exports.as_csv(table).decode("utf-8-sig"))))[1:]
    assert [text for text, _ in rows] == ["'=1+1", "' @SUM(A1)", "'-2", "'+x", "a=b"] and rows[0][1] == "-1.5"


def test_files_for_papers_and_objects_for_notebooks(study):
    files = {path.name for path in (study.folder / "figures").iterdir()}
    assert files == {f"{name}.{kind}" for name in study.charts for kind in ("pdf", "svg", "png", "csv")}
    drawn = pd.read_csv(study.folder / "figures/controlled_1_excess_gap.csv")
    assert drawn["effect"].tolist() == pytest.approx(study.tables["layers"]["gap"].tolist())
    methods = (study.folder / "methods.txt").read_text()
    assert all(fact in methods for fact in ("tiny-llama", "blocks 1, 2", "width 96, k = 12", "99 permutations"))
    assert f"${study.verdicts[2]['effect']:.3f}$" in (study.folder / "verdicts.tex").read_text()
    assert all(isinstance(chart, alt.LayerChart) and chart.to_dict() for chart in study.charts.values())
