"""The live page, in real browsers, on a tiny model."""

import re
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlencode

import pytest
import uvicorn
from browsers import PHONE, in_both_browsers, touch, watched_tab
from playwright.sync_api import expect
from test_contest import ANSWERS, TEXT, rotation_sae
from test_report import HOSTILE

import rivalry
from rivalry.errors import printable
from rivalry.explore.app import create_app
from rivalry.explore.subject import load_subject
from rivalry.settings.explore import ExploreOptions

CONTEST = "#" + urlencode({"text": TEXT, "form": "text", "first": ANSWERS[0], "second": ANSWERS[1]})


@contextmanager
def serving(subject, port=0, **options):
    server = uvicorn.Server(uvicorn.Config(create_app(subject, ExploreOptions(**options)), log_level="error"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def subject(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saes")
    for layer in (0, 2):
        rivalry.load_sae(rotation_sae(layer)).save(folder)
    return load_subject(None, ExploreOptions(model=llama, sae=folder))


@pytest.fixture(scope="module")
def address(subject):
    with serving(subject) as address:
        yield address


@pytest.fixture
def live(browser, address):
    with watched_tab(browser, address) as page:
        page.goto(address + CONTEST)
        yield settled(page)


def settled(page):
    expect(page.locator("#scene[data-stale=''] #curve svg")).to_be_attached(timeout=60_000)
    return page


def shown(page):
    """The lead, the lead at each layer, the two probabilities and the text."""
    lead = float(re.search(r"by ([\d.]+) nats", headline := page.inner_text(".headline"))[1])
    by_layer = page.locator("#layers g").evaluate_all("all => all.map((each) => each.dataset.tip ?? each.textContent)")
    chances = page.locator("#score b").all_inner_texts()
    return {
        "lead": lead if headline.startswith(f"“{page.inner_text('#score .first bdi').strip()}”") else -lead,
        "by_layer": [float(re.search(r": ([-+][\d.]+)", each)[1]) for each in by_layer],
        "probabilities": [float(each.rstrip("%")) / (100 if "%" in each else 1) for each in chances],
        "text": page.locator(".written bdi").first.text_content(),
    }


def assert_equals_its_python(page, script=None):
    names = {}
    exec(script or page.text_content("#python"), names)
    found, outcome = shown(page), names["outcome"]
    assert found["lead"] == pytest.approx(outcome.lead, abs=0.011) and found["text"] == printable(outcome.text)
    assert found["by_layer"] == pytest.approx(outcome.by_layer["lead"].tolist(), abs=0.011)
    assert found["probabilities"] == pytest.approx(outcome.probabilities[:2], rel=0.06, abs=0)
    return names


@in_both_browsers
def test_by_mouse_its_figures_equal_the_python_calls(live, subject):
    contest = rivalry.explain(subject.model, TEXT, subject.saes, ANSWERS)
    assert shown(live)["lead"] == pytest.approx(contest.lead, abs=0.011)
    for side in (0, 1):
        named = contest.features_for(side)
        expect(live.locator(f".side-{side} strong")).to_have_text(
            [f"{r.layer}/{r.feature}" for r in named.itertuples()]
        )
        expect(live.locator(f".side-{side} .size")).to_have_text([f"{abs(push):.2f}" for push in named["push"]])
    live.get_by_role("button", name="Remove").first.click()
    removed = shown(settled(live))["lead"]
    assert removed == pytest.approx(contest.lead - contest.features_for(0)["push"].iloc[0], abs=0.011)

    box = live.get_by_label("Strength", exact=True).bounding_box()
    live.mouse.move(box["x"] + box["width"] / 2, middle := box["y"] + box["height"] / 2)
    live.mouse.down()
    live.mouse.move(box["x"] + 0.7 * box["width"], middle, steps=4)
    live.mouse.up()
    assert shown(settled(live))["lead"] < removed
    live.get_by_role("button", name="Copy Python").click()
    live.get_by_label("Prompt").fill("")
    live.keyboard.press("ControlOrMeta+v")
    assert len(assert_equals_its_python(live, live.get_by_label("Prompt").input_value())["interventions"]) == 2

    moved = shown(live)
    live.reload()
    assert shown(settled(live)) == moved
    live.get_by_role("button", name="Reset").click()
    assert shown(settled(live))["lead"] == pytest.approx(contest.lead, abs=0.011) and live.url.endswith(CONTEST)


@in_both_browsers
def test_by_keyboard(live):
    def tab_to(selector):
        for _ in range(30):
            live.keyboard.press("Tab")
            if live.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    first = shown(live)
    tab_to("textarea")
    live.keyboard.press("ControlOrMeta+a")
    live.keyboard.type("Lima is in")
    live.keyboard.press("Enter")
    settled(live)
    for selector, key in [("#strength", "PageUp"), ("#axis", "ArrowDown"), (".feature input", "ArrowRight")]:
        tab_to(selector)
        live.keyboard.press(key)
        expect(settled(live).locator(selector).first).to_be_focused()
    assert re.search(r"text=Lima.*scale=[\d-]+\*1.25&axis=features-0&strength=0.1$", live.url)
    assert_equals_its_python(live)
    live.go_back()
    expect(live.get_by_label("Prompt")).to_have_value(TEXT)
    assert shown(settled(live)) == first


@in_both_browsers
def test_on_a_phone_the_score_stays_in_sight(browser, address):
    with watched_tab(browser, address, viewport=PHONE, has_touch=True) as page:
        page.goto(address + CONTEST)
        before = shown(settled(page))
        touch(page.locator("#layers g").last)
        expect(page.locator("#tip")).to_have_text(f"Layer {len(before['by_layer']) - 1}: {before['lead']:+.2f}")
        touch(page.get_by_role("button", name="Remove").last)
        assert shown(settled(page))["lead"] > before["lead"]
        assert 0 <= page.locator("#score").bounding_box()["y"] < 20
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_feature_shows_where_else_it_fires_and_a_third_answer_can_be_the_rival(live, address, monkeypatch):
    monkeypatch.setattr("rivalry.explore.drawing.BATCHES", 2)
    live.goto(address + "#text=Lima+is+in&form=text")
    settled(live).locator(".feature summary").first.click()
    expect(live.locator(".examples").first).to_contain_text("strongest in 40 built-in questions", timeout=60_000)
    third = live.locator("button.rival").first.get_attribute("value")
    live.locator("button.rival").first.click()
    expect(live.locator("#score .second bdi")).to_have_text(third)


def test_a_runs_question_is_picked_and_users_text_stays_text(browser, study):
    subject = load_subject(study.folder, ExploreOptions())
    subject.study.summary["questions"]["name"] = HOSTILE
    table = study.questions.assign(question=[HOSTILE, *study.questions["question"][1:]], answer=HOSTILE)
    hostile = replace(subject, study=replace(subject.study, questions=table))
    with serving(hostile) as address, watched_tab(browser, address) as page:
        page.goto(address)
        page.get_by_label("Search").fill("onerror")
        page.get_by_role("link", name="onerror").click()
        expect(settled(page).locator(".columns")).to_contain_text(HOSTILE)
        page.get_by_label("First answer").fill(' <b title="')
        page.get_by_label("Second answer").fill(" </pre><img>")
        page.get_by_role("button", name="Explain").click()
        expect(settled(page).locator("#score")).to_contain_text("</pre><img>")
        expect(page.locator("h1")).to_contain_text(HOSTILE)
        expect(page.locator("img, b[title], b:text('bold')")).to_have_count(0)
        assert assert_equals_its_python(page)["text"] == subject.model.render(HOSTILE)


def test_each_failure_gets_a_plain_message(browser, subject):
    with watched_tab(browser, "http://127.0.0.1:") as page:
        problem = page.get_by_role("alert")
        with serving(subject, api_key="secret", max_request_bytes=5000) as address:
            page.goto(address)
            for key, message in [("wrong", "Give the server's API key"), ("secret", "not the server's API key")]:
                expect(problem).to_contain_text(message)
                page.get_by_label("API key").fill(key)
                page.keyboard.press("Enter")
            expect(page.locator("h1")).to_have_text("tiny-llama")
            for text, message in [(" ", "Type a prompt"), ("word " * 300, "takes 1 to"), ("word " * 2000, "too long")]:
                page.get_by_label("Prompt").fill(text)
                page.keyboard.press("Enter")
                expect(problem).to_contain_text(message)
            page.goto(address + CONTEST)
            before = shown(settled(page))
            expect(problem).to_be_hidden()
        page.get_by_label("Strength", exact=True).fill("0.1")
        expect(problem).to_contain_text("The server does not answer")
        with serving(subject, int(address.split(":")[2].rstrip("/"))):
            page.get_by_role("button", name="Try again").click()
            assert shown(settled(page))["lead"] < before["lead"]
