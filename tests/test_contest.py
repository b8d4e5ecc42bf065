"""The contest on one text."""

import json

import numpy as np
import pytest
import tiny
import torch
from reference import Reference
from sae_lens import StandardSAE, StandardSAEConfig

import rivalry
from rivalry import Model, RivalryError
from rivalry.cli import main

TEXT = "Q: In which country is the city of Odesa?\nA:"
ANSWERS = (" Burkina Faso", " Peru")


def rotation_sae(layer, kept=1.0, **metadata):
    """Its features are the two sides of random axes, so it decodes the share `kept` of any state."""
    axes = torch.linalg.qr(torch.randn(tiny.WIDTH, tiny.WIDTH, generator=torch.Generator().manual_seed(layer))).Q
    sae = StandardSAE(StandardSAEConfig(d_in=tiny.WIDTH, d_sae=2 * tiny.WIDTH))
    sae.W_enc.data, sae.W_dec.data = torch.cat([axes, -axes], 1), kept * torch.cat([axes, -axes], 1).T
    for name, value in (metadata | {"hook_name": f"blocks.{layer}.hook_resid_post"}).items():
        sae.cfg.metadata[name] = value
    return sae


@pytest.fixture(scope="module")
def model(llama):
    return Model(llama)


def lead_by_hooks(reference, answers, edits=()):
    ids, totals = reference.tokenizer(TEXT)["input_ids"], []
    for answer in answers:
        said = reference.tokenizer(answer, add_special_tokens=False)["input_ids"]
        logits = reference.run(ids + said, edits)[0][len(ids) - 1 : -1]
        totals.append(logits.log_softmax(-1)[range(len(said)), said].sum().item())
    return totals[0] - totals[1]


@pytest.mark.parametrize("answers", [ANSWERS, (" South Africa", " South Sudan")])
def test_the_lead_and_each_push_equal_removal_by_plain_hooks(llama, model, answers):
    saes, reference = {layer: rotation_sae(layer, 0.8) for layer in (0, 2)}, Reference(llama)
    contest = rivalry.explain(model, TEXT, list(saes.values()), answers)
    lead = lead_by_hooks(reference, answers)
    assert contest.lead == pytest.approx(lead, abs=0.01) == contest.by_layer["lead"].iloc[-1]
    assert np.log(contest.answers[0].probability / contest.answers[1].probability) == pytest.approx(lead, abs=0.01)
    assert len(contest.features_for(0)) == len(contest.features_for(1)) == 5
    for row in contest.features.itertuples():
        sae = saes[row.layer]

        def remove(states, sae=sae, row=row):
            assert sae.encode(states)[0, row.feature] == pytest.approx(row.activation, rel=1e-3)
            return states - row.activation * sae.W_dec[row.feature]

        without = lead_by_hooks(reference, answers, [(row.layer, [row.position], remove)])
        assert row.push == pytest.approx(lead - without, abs=0.02)
    for row in contest.saes.itertuples():
        spliced = lead_by_hooks(reference, answers, [(row.layer, range(1, len(contest.tokens)), saes[row.layer])])
        assert (row.lead_in_features, row.lead_in_error) == pytest.approx((spliced, lead - spliced), abs=0.02)
    assert "".join(contest.tokens).removeprefix("<s>" + TEXT).startswith(" South" * ("South" in answers[0]))


def test_an_sae_that_does_not_describe_the_text_names_no_features(model):
    contest = rivalry.explain(model, TEXT, [rotation_sae(1, kept=0.1), rotation_sae(2)], ANSWERS)
    assert contest.saes["describes_text"].tolist() == [False, True] and set(contest.features["layer"]) == {2}
    alone = rivalry.explain(model, TEXT, rotation_sae(1, kept=0.1), ANSWERS)
    assert alone.features.empty and "No SAE describes this text" in str(alone)
    assert json.loads(json.dumps(alone.as_dict(), allow_nan=False))["saes"][0]["lead_in_error"] is None


def test_a_bos_token_is_added_for_an_sae_that_needs_one(tmp_path):
    model = Model(tiny.save_model(tmp_path, bos=False))
    opens = [
        rivalry.explain(model, TEXT, rotation_sae(1, prepend_bos=each), ANSWERS).tokens[0] for each in (False, True)
    ]
    assert opens == ["Q", "<s>"]


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("The capital of Australia is", " Canberra", " Sydney"),
        ("The film Jaws was directed by", " Alfred Hitchcock", None),
        ([{"role": "user", "content": "What is the capital of Australia?"}], "Canberra", "Sydney"),
    ],
)
def test_real_answers_are_whole_and_say_different_things(real, text, first, second):
    greedy, rival, *_ = rivalry.explain(real[0], text).answers
    assert greedy.text.endswith(first) and rival.text.endswith(second or "") and first.strip() not in rival.text


def test_real_numbers_part_at_the_digit_that_differs(real):
    contest = rivalry.explain(real[0], real[0].render("In which year did the Second World War end?"))
    assert contest.answers[0].text == " 1945" and contest.tokens[-4:] == [" ", "1", "9", "4"]


def test_a_notebook_shows_text_as_text(model, page):
    hostile = "<img src=x onerror=alert(1)> {{7*7}} \x1b[31m"
    contest = rivalry.explain(model, hostile, rotation_sae(2), (" <b>", " </table>"))
    page.set_content(contest._repr_html_())
    assert hostile[:-5] in page.inner_text("body") and page.locator("rect").count() == tiny.DEPTH
    assert page.locator("b, img").count() == 0 and "\x1b" not in str(contest)


def test_the_command_takes_answers_as_people_type_them(llama, tmp_path, capsys):
    rivalry.load_sae(rotation_sae(2)).save(tmp_path)
    command = ["explain", TEXT.replace("\n", "\\n") + " ", "--model", str(llama), "--sae", str(tmp_path)]
    assert main([*command, "--answers", "-1", "Peru", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    spellings = (rivalry.explain(llama, TEXT, answers=each) for each in (("-1", "Peru"), (" -1", " Peru")))
    likelier = max(spellings, key=lambda contest: sum(each.probability for each in contest.answers))
    assert found["text"] == TEXT and found["lead"] == pytest.approx(likelier.lead, abs=0.01) and found["features"]
    assert main(command) == 0 and "Features for" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"answers": (" Peru", " Peru")}, "two answers that differ"),
        ({"answers": (" Peru", "")}, "neither may be empty"),
        ({"answers": "ab"}, "two strings"),
        ({"answers": (" Peru", " word" * 300)}, "takes 1 to 256"),
        ({"count": 0}, "count must be"),
        ({"saes": [rotation_sae(9)]}, "layer 9"),
    ],
)
def test_a_mistake_is_named(model, options, cause):
    with pytest.raises(RivalryError, match=cause):
        rivalry.explain(model, TEXT, **options)


def test_a_contests_tokens_spell_its_text_where_characters_are_split(llama):
    text = "Zoë asks: 北京?"
    assert "".join(rivalry.explain(llama, text, answers=(" a", " no")).tokens).removeprefix("<s>").startswith(text)
