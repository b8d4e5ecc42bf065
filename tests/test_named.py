"""Named rivals in whole studies, on a tiny model that was taught to hesitate between two known answers."""

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from playwright.sync_api import expect
from transformers import AutoModelForCausalLM, AutoTokenizer

import rivalry
from rivalry import RivalryError
from rivalry.questions.prompts import PAPER_PROMPT
from rivalry.questions.sources import load_questions
from rivalry.report.wording import terminal_summary
from rivalry.results.named import ALL_GROUPS, BYSTANDER, RIVAL
from rivalry.settings.study import resolve

ANSWERS = ["France", "Italy", "Peru", "Japan", "India", "Spain", "South Korea", "South Africa"]


def questions(count, seed):
    """Each names two of the answers by a letter. The first is right more often."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        first, second = random.choice(len(ANSWERS), 2, replace=False)
        text = f"Is {number} in {'abcdefgh'[first]} or {'stuvwxyz'[second]}?"
        rows.append({"question": text, "answer": ANSWERS[first], "other": ANSWERS[second], "group": "all"})
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder = tiny.save_model(tmp_path_factory.mktemp("models") / "hesitant")
    tokenizer, random = AutoTokenizer.from_pretrained(folder), np.random.default_rng(0)
    config = AutoModelForCausalLM.from_pretrained(folder).config
    config.initializer_range = 0.05
    torch.manual_seed(0)
    model, rows = AutoModelForCausalLM.from_config(config), questions(16_000, 0)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    colon = tokenizer.convert_tokens_to_ids(":")
    said = rows["answer"].where(random.random(len(rows)) < 0.6, rows["other"])
    texts = [f"Q: Is {n % 400} {row.split(maxsplit=2)[2]}\nA: {said[n]}\n" for n, row in enumerate(rows["question"])]
    for step, start in enumerate(range(0, len(texts), 64)):
        batch = [torch.tensor(each) for each in tokenizer(texts[start : start + 64])["input_ids"]]
        labels = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=-100)
        optimizer.param_groups[0]["lr"] = 3e-3 * min(1, (250 - step) / 100)
        after_the_colon = (labels == colon).cumsum(1).roll(1, 1) == 2
        model(labels.clamp(min=0), labels=labels.where(after_the_colon, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    sizes = {"condition_size": 10, "pairs": 8, "steered_questions": 30, "permutations": 99, "contests": 40}
    saes = {"sae_width": 96, "sae_k": 16, "sae_steps": 100, "corpus_size": 100, "layers": [0, 3]}
    return {"model": folder, "prompt": PAPER_PROMPT, "questions": questions(400, 1)} | sizes | saes


@pytest.fixture(scope="module")
def found(options, tmp_path_factory):
    return rivalry.run_study(**options, out=tmp_path_factory.mktemp("runs") / "named")


def test_the_taught_contests_are_found_whole(found):
    contests = found.tables["contests"].join(found.questions[["gold", "other"]], on="row")
    taught = [{row.winner, row.loser} == {row.gold[0], row.other} for row in contests.itertuples()]
    assert len(contests) > 250 and np.mean(taught) > 0.9
    assert set(found.tables["answer_features"]["answer"]) == set(ANSWERS)
    assert list(found.tables["answer_features"]) == ["layer", "answer", "feature", "weight"]
    top = found.tables["competing_answers"].iloc[0]
    assert f"{top['first']} and {top['second']} ({top['contests']} questions)" in terminal_summary(found)


def test_the_losers_features_fire_and_their_axis_makes_it_win(found):
    assert [verdict["verdict"] for verdict in found.named_verdicts] == ["supported", "supported"]
    named, answers = found.summary["named"], found.tables["named_answers"]
    assert set(found.questions["part"][answers["row"]]) == {"reporting"} and set(answers["layer"]) == {0, 3}
    wins = {axis: share["effect"] for axis, share in named["steering"]["loser_wins"].items()}
    assert wins[RIVAL] > max(0.8, wins[BYSTANDER]) and wins["random"] < 0.4 and wins["none"] == 0
    assert {"unembedding", "mean states", "random"} < wins.keys()


def test_a_steered_answer_is_what_the_public_calls_give(found, options):
    choice, model = found.summary["named"]["choice"], rivalry.Model(options["model"], PAPER_PROMPT)
    layer, table = choice["layer"], found.questions
    chosen, decoder = found.tables["answer_features"].query("layer == @layer"), found.sae(layer).decoder
    directions = {name: each["weight"].to_numpy() @ decoder[each["feature"]] for name, each in chosen.groupby("answer")}
    directions = {name: each / np.linalg.norm(each) for name, each in directions.items()}
    states = [
        each.states[0] for each in model.respond(table["question"][table["part"] == "choosing"].tolist(), [layer])
    ]
    size = choice["strength"] * np.median(np.linalg.norm(states, axis=1))
    steered = found.tables["named_answers"].query(f"layer == @layer and axis == {RIVAL!r} and draw == 0")
    steered = steered.merge(found.tables["contests"], on="row")
    for row in steered[~steered["winner"].str.startswith("South")].itertuples():
        axis = directions[row.loser] - directions[row.winner]
        push = rivalry.Add(layer, size * axis / np.linalg.norm(axis), positions=[-1])
        (written,) = model.generate([model.render(table["question"][row.row])], 10, interventions=[push])
        assert written.text.strip().startswith(row.answer) and (row.went == "loser") == (row.answer == row.loser)


def test_the_positive_control_of_the_papers_second_claim_passes(found):
    assert found.summary["controlled"]["steering"]["positive_control"]["low"] > 0
    assert "positive control passed" in found.verdicts[1]["detail"]


def test_the_page_shows_the_contests(found, page):
    page.goto((found.folder / "report.html").as_uri())
    page.wait_for_selector("#named_1_loser_wins svg")
    assert found.named_verdicts[1]["claim"] in page.inner_text(".verdicts")
    page.get_by_role("link", name="Explore the contests").click()
    view, top = page.locator("#view-contests"), found.tables["competing_answers"].iloc[0]
    view.get_by_label("Search").fill(top["first"])
    view.locator(".list a", has_text=top["second"]).first.click()
    expect(view.locator(".detail .scroll tbody tr")).to_have_count(int(top["contests"]))
    expect(view.locator(".detail .sides")).to_contain_text(f"layer {found.summary['named']['choice']['layer']}")
    view.get_by_role("link", name=top["example"]).click()
    page.get_by_role("link", name="See where else they meet").click()
    expect(view.locator(".detail h2")).to_contain_text(top["second"])


def test_the_users_own_rivals_are_steered_both_ways(options, run):
    found = run(**options, rivals="answer,other")
    table = found.questions
    expected = np.select(
        [table["answer"] == table["gold"].str[0], table["answer"] == table["other"]], ["answer", "other"], "neither"
    )
    assert table["won"].tolist() == expected.tolist()
    shares = found.tables["named_sides"].query(f"group == {ALL_GROUPS!r} and axis == {RIVAL!r} and towards == went")
    assert len(shares) == 2 and shares["effect"].min() > 0.6
    assert (found.folder / "report.html").read_text().count('id="named_4_both_ways"') == 1


def test_two_answers_give_shares_and_no_verdict(options, run):
    rows = questions(6000, 2).query("answer in ('Peru', 'Japan') and other in ('Peru', 'Japan')")
    found = run(**options | {"questions": rows, "layers": [3]}, rivals="answer,other")
    assert [verdict["verdict"] for verdict in found.named_verdicts] == ["not tested"] * 2
    assert "made the loser win" in found.named_verdicts[1]["detail"] and "nan" not in terminal_summary(found)


def test_where_answers_do_not_recur_each_prompts_own_contest_serves_and_is_labelled(options, run, monkeypatch):
    monkeypatch.setattr("rivalry.study.named.features.FEWEST_QUESTIONS", 1000)
    fires, steers = run(**options | {"layers": [3], "limit": 100}).named_verdicts
    assert fires["verdict"] == "not tested" and steers["tested"] and steers["claim"].endswith("(own contests)")


@pytest.mark.parametrize(("rivals", "message"), [("answer", "two different columns"), ("answer,absent", "absent")])
def test_bad_rivals_are_refused(options, run, rivals, message):
    with pytest.raises(RivalryError, match=message):
        run(**options, rivals=rivals)


def test_conflicts_run_from_none_to_strong_and_name_their_rivals():
    settings = resolve({"questions": "conflicts"})
    found = load_questions("conflicts", settings.columns(settings.rivals)).questions
    assert settings.rivals == ("memory", "context") and len({each.subject for each in found}) > 0.95 * len(found) > 1000
    for question in found:
        memory, context = question.columns.values()
        assert memory in question.answers and context not in question.answers
        assert question.text.count(f" {context}") >= [0, 1, 1, 2][int(question.group[0])]
