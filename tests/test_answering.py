"""Questions behind a prompt: first words, short answers, flips and traces."""

from collections import Counter

import numpy as np
import pytest
import tiny
import torch
from reference import Reference
from scipy.stats import chi2_contingency

from rivalry import Model, Request, RivalryError, explain
from rivalry.answering.chat import reply_so_far
from rivalry.answering.lens import direct_effect
from rivalry.answering.model import _conflict
from rivalry.answering.steering import steer
from rivalry.answering.tracing import PLACES, trace
from rivalry.engine.capacity import Capacity
from rivalry.questions.prompts import DEFAULT_PROMPT, PAPER_PROMPT, Prompt

QUESTIONS = [
    "What is the capital of France?",
    "Who?",
    "What is the capital of Burkina Faso?",
    "What is the capital of France?",
    "Who?\nA: Nobody",  # another prompt is the opening of this one
]


def directions(width, lengths):
    vectors = torch.randn(len(lengths), width, generator=torch.Generator().manual_seed(0))
    return torch.nn.functional.normalize(vectors) * torch.tensor(lengths)[:, None]


def assert_equals_reference(model, reference, questions, layers, shares=(0.0, 0.003, 0.03, 1.0)):
    probabilities, states = map(torch.stack, zip(*map(reference.look, questions), strict=True))
    responses = model.respond(questions, range(len(reference.blocks)), n=3)
    torch.testing.assert_close(model.next_token_probabilities(questions), probabilities, atol=5e-5, rtol=1e-3)
    own = torch.tensor(np.stack([response.states for response in responses]))
    assert ((own - states).norm(dim=-1) / states.norm(dim=-1)).max() < 1e-4
    assert [response.greedy.continuation for response in responses] == list(map(reference.greedy, questions))
    assert [r.greedy.first_token_probability for r in responses] == pytest.approx(
        probabilities.amax(-1).tolist(), rel=1e-3
    )
    for layer in layers:
        vectors = directions(states.shape[-1], shares) * states[:, layer].norm(dim=-1).mean()
        flips = model.flips(questions, layer, vectors)
        assert flips.tolist() == reference.flips(questions, layer, vectors)
        assert flips.any() and not flips.all()


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "lfm2"])
def test_answers_and_flips_equal_plain_transformers(family, tmp_path):
    model = Model(tiny.save_model(tmp_path, family), PAPER_PROMPT, "float32")
    layers = [0, 1, tiny.DEPTH - 1] if family == "llama" else [1]
    assert_equals_reference(model, Reference(tmp_path, PAPER_PROMPT), QUESTIONS, layers)


def test_a_full_device_gets_smaller_batches_and_the_same_results(llama):
    model, vectors = Model(llama, DEFAULT_PROMPT), directions(tiny.WIDTH, [1.0, 8.0])
    expected = model.sample_first_words(QUESTIONS), model.flips(QUESTIONS, 1, vectors).tolist()
    room = [40]

    def run_out(block, inputs):
        if inputs[0].shape[1] > room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.network.blocks[2].register_forward_pre_hook(run_out)
    assert (model.sample_first_words(QUESTIONS), model.flips(QUESTIONS, 1, vectors).tolist()) == expected
    assert model.network.capacity.tokens_per_pass <= 64
    room[0] = 0
    with pytest.raises(RivalryError, match="too small for the work on a single prompt"):
        model.answer(QUESTIONS)


def test_small_trees_and_passes_change_nothing(llama):
    model = Model(llama, DEFAULT_PROMPT)
    words = model.sample_first_words(QUESTIONS)
    model.network.capacity = Capacity(tokens_per_tree=300, tokens_per_pass=7, logit_rows=2, scores_at_once=500)
    assert model.sample_first_words(QUESTIONS) == words
    assert_equals_reference(model, Reference(llama, DEFAULT_PROMPT), QUESTIONS, [1])


@pytest.mark.parametrize("cached", [True, False])
def test_plain_batches_give_the_trees_samples(llama, cached):
    model = Model(llama, PAPER_PROMPT)
    words = model.sample_first_words(QUESTIONS, seed=3)
    model.scheduler.uses_tree, model.scheduler.can_cache = False, cached
    assert model.sample_first_words(QUESTIONS, seed=3) == words


def test_real_model_equals_plain_transformers(real):
    model, reference = real
    assert model.scheduler.uses_tree
    assert_equals_reference(model, reference, QUESTIONS[:3], [15], shares=(0.02, 1.0))
    assert model.respond(QUESTIONS[:1])[0].greedy.text == "Paris"


def same_distribution(ours, theirs):
    counts = Counter(ours), Counter(theirs)
    common = [word for word, count in (counts[0] + counts[1]).items() if count >= 10]
    table = [[own[word] for word in common] + [own.total() - sum(own[word] for word in common) + 1] for own in counts]
    assert len(common) >= 3
    return chi2_contingency(table).pvalue > 0.001


@pytest.mark.parametrize(("family", "top_k"), [("llama", None), ("llama", 3), ("gemma2", None), ("gpt2", None)])
def test_first_words_are_distributed_as_in_generate(family, top_k, tmp_path):
    tiny.save_model(tmp_path, family, sharpness=3)
    ours, others = Model(tmp_path, PAPER_PROMPT, top_k=top_k).sample_first_words(QUESTIONS[:2], n=2000)
    theirs = Reference(tmp_path, PAPER_PROMPT).first_words(QUESTIONS[0], 2000, top_k or 0)
    assert same_distribution(ours, theirs)
    assert not same_distribution(others, theirs)


def test_real_first_words_are_distributed_as_in_generate(real, monkeypatch):
    model, reference = real
    monkeypatch.setattr(model, "prompt", Prompt("{question}"))
    monkeypatch.setattr(reference, "prompt", "{question}")
    ours = model.sample_first_words(["The capital of Australia is"], n=600)[0]
    assert same_distribution(ours, reference.first_words("The capital of Australia is", 200))


def test_samples_depend_on_the_seed_and_the_question_alone(llama):
    model = Model(llama, PAPER_PROMPT)
    words = model.sample_first_words(QUESTIONS)
    assert model.sample_first_words(QUESTIONS[2:3]) == words[2:3]
    assert model.sample_first_words(QUESTIONS, seed=np.int64(1)) != words and words[0] != words[3]
    whole = model.respond(QUESTIONS, n=20, whole_answers=True)
    assert [response.first_words for response in whole] == words
    assert max(len(answer.split()) for answer in whole[0].sampled_answers) > 1


@pytest.mark.parametrize("every_token", [True, False])
def test_steered_answers_and_divergence_equal_hooks(llama, every_token):
    model, reference = Model(llama, PAPER_PROMPT), Reference(llama, PAPER_PROMPT)
    own_vectors = directions(tiny.WIDTH, [8.0] * 6).split([2, 1, 3])
    results = steer(model, QUESTIONS[:3], 1, own_vectors, every_token)
    for place, (question, result) in enumerate(zip(QUESTIONS, results, strict=False)):
        before = reference.look(question)[0]
        for vector, answer, divergence in zip(own_vectors[place], result.answers, result.divergences, strict=True):
            with reference.steering(1, vector, every_token):
                assert answer.text == reference.greedy(question).split("\n")[0].strip()
                after = reference.look(question)[0]
            assert divergence == pytest.approx(float((before * (before / after).log()).sum()), rel=1e-2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_zero_strength_gives_zero_flips(llama, dtype):
    model = Model(llama, PAPER_PROMPT, dtype)
    flips = model.flips([fact["question"] for fact in tiny.raw_facts()[::60]], 1, directions(tiny.WIDTH, [0, 5.0, 0]))
    assert model.scheduler.uses_tree and flips[1].any() and not flips[[0, 2]].any()


def test_direct_effect_is_the_head_on_the_direction(llama):
    vectors, plain = directions(tiny.WIDTH, [1.0, 1.0]), Reference(llama, PAPER_PROMPT).model
    expected = plain.lm_head(plain.model.norm(vectors)).detach()
    torch.testing.assert_close(direct_effect(Model(llama), vectors.numpy()), expected.numpy(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("tokenizer_adds_bos", [True, False])
def test_bos_is_added_only_when_asked_and_never_twice(tmp_path, tokenizer_adds_bos):
    tiny.save_model(tmp_path, bos=tokenizer_adds_bos)
    assert Model(tmp_path).tokenize(["Who?"])[0].count(0) == tokenizer_adds_bos
    assert Model(tmp_path, add_bos=True).tokenize(["Who?"])[0].count(0) == 1


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda model: model.flips(QUESTIONS, 4, np.ones((1, 32))), "no layer 4"),
        (lambda model: model.flips(QUESTIONS, 1, np.ones((1, 31))), "shape"),
        (lambda model: model.flips(QUESTIONS, 1, np.full((1, 32), np.nan)), "finite"),
        (lambda model: model.sample_first_words(["word " * 300]), "takes 1 to 246"),
        (lambda model: model.sample_first_words("Who?"), "list of questions"),
    ],
)
def test_bad_requests_name_their_cause(llama, use, cause):
    with pytest.raises(RivalryError, match=cause):
        use(Model(llama))


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_a_trace_holds_the_greedy_answer_and_its_states(tmp_path, family):
    model, reference = Model(tiny.save_model(tmp_path, family), PAPER_PROMPT), Reference(tmp_path, PAPER_PROMPT)
    traces = trace(model, QUESTIONS, [1, 3])
    assert [each.answer.text for each in traces] == [answer.text for answer in model.answer(QUESTIONS)]
    for question, each in zip(QUESTIONS, traces, strict=True):
        probabilities, states = reference.look(question)
        assert each.states[PLACES.index("prompt end")] == pytest.approx(states[[1, 3]].numpy(), abs=1e-3)
        assert each.entropies[0] == pytest.approx(float(torch.special.entr(probabilities).sum()), rel=1e-3)
        assert each.top_probabilities[0] == pytest.approx(probabilities.topk(8).values, rel=1e-2)


def test_a_given_answer_is_traced_as_if_the_model_had_said_it(llama):
    (found,) = trace(Model(llama, PAPER_PROMPT), ["Who?"], [2], answers=["Burkina Faso"])
    whole = Reference(llama, PAPER_PROMPT + " Burkina Faso")
    ids = whole.ids("Who?")[0]
    chances = whole.model(ids[None]).logits[0, :-1].softmax(-1).gather(1, ids[1:, None])[found.prompt_tokens - 1 :]
    assert found.answer.text == "Burkina Faso"
    assert found.answer.probability == pytest.approx(chances.double().prod().item(), rel=1e-2, abs=0)
    assert found.states[-1, 0] == pytest.approx(whole.look("Who?")[1][2].numpy(), abs=1e-3)


def test_a_traces_question_states_are_the_questions_and_not_a_passages(llama):
    model = Model(llama, "Q: {question}\nPassage: {passage}\nA:")
    one, other = trace(model, [{"question": "Who is it?", "passage": text * 30} for text in ("Peru ", "Chad ")], [1])
    assert one.states[0] == pytest.approx(other.states[0]) and one.states[2] != pytest.approx(other.states[2])


def made_to_say(model, text, question="Who?"):
    (prompt,) = model.tokenize([question])
    request = Request(prompt, forced=text, max_tokens=len(model.encode_after(prompt, text)))
    return model.generate([request], stop=model.rules.line_ended)[0]


def test_other_tokens_for_the_same_text_are_no_flip():
    assert not _conflict(" France", "\nfra") and _conflict(" France", " Fro")


def test_real_confidence_in_a_number_is_not_that_of_the_space_before_it(real):
    model, _ = real
    question = "In which year did the Battle of Hastings take place?"
    (answer,) = model.answer([question])
    (reading,) = model.read([f"{model.render(question)} {answer.text[0]}"])
    assert answer.text[0].isdigit() and reading.tokens[-2:] == [" ", answer.text[0]]
    assert answer.first_token_probability == pytest.approx(np.exp(reading.log_probs[-2]), rel=1e-3)
    assert answer.confidence == pytest.approx(np.exp(reading.log_probs[-2:].sum()), rel=1e-3)


def test_a_line_break_at_once_is_an_empty_answer(llama):
    model = Model(llama)
    said = made_to_say(model, "\nQ: What is it?")
    assert model.rules.answer(said).text == "" and len(said.token_ids) == 1
    model.use_format_1_rules()
    assert model.rules.answer(made_to_say(model, "\nQ: What is it?")).text == "Q: What is it?"


def test_a_sign_before_an_answer_is_not_its_confidence(llama):
    model = Model(llama)
    said = made_to_say(model, " $7")
    assert model.rules.answer(said).confidence == pytest.approx(np.exp(sum(said.log_probs[:3])))


@pytest.mark.parametrize(("written", "reply"), [("Rome?</think>\nLima", "Lima"), ("Rome, or", "")])
def test_a_reply_leaves_out_a_thought_that_the_template_opened(tmp_path, written, reply):
    (tiny.save_model(tmp_path) / "chat_template.jinja").write_text("{{ messages[0].content }}<think>\n")
    model, asked = Model(tmp_path), [{"role": "user", "content": "Where?"}]
    with pytest.raises(RivalryError, match="opening a thought"):
        explain(model, asked)
    said = model.generate([Request(asked, forced=written)], len(model.encode_after([5], written)))
    assert reply_so_far(model, said[0]).text == reply


def test_a_space_at_the_end_of_a_prompt_changes_no_answer(llama):
    assert Model(llama, PAPER_PROMPT + " ").answer(QUESTIONS) == Model(llama, PAPER_PROMPT).answer(QUESTIONS)


def test_thinking_is_never_taken_for_the_answer(llama, monkeypatch):
    with pytest.raises(RivalryError, match="opening a thought"):
        Model(llama, "{question}<think>\n")
    model = Model(llama, answer_tokens=20)
    thought = made_to_say(model, " <think>Paris, or")
    assert model.rules.answer(thought).text == ""
    monkeypatch.setattr(model, "generate", lambda *_, **__: [thought])
    with pytest.raises(RivalryError, match="thinks before it answers"):
        model.answer(["Who?"])


@pytest.mark.parametrize("prompt", ['Reply as {"answer": "x"}. {question}', '{question} {"answer"}', "{question} {}"])
def test_json_braces_in_a_prompt_are_explained(prompt):
    with pytest.raises(RivalryError, match="Write literal braces twice"):
        Prompt(prompt)


@pytest.mark.parametrize("fewest", [2, 4])
def test_samples_are_finished_exactly_where_their_first_word_recurs(tmp_path, fewest):
    model = Model(tiny.save_model(tmp_path, sharpness=4), PAPER_PROMPT)
    counted = []
    found = model.respond(QUESTIONS, [1], 40, 0, True, counted.append, fewest)
    whole = model.respond(QUESTIONS, [1], 40, 0, whole_answers=True)
    for ours, theirs in zip(found, whole, strict=True):
        words = theirs.first_words
        pairs = zip(words, theirs.sampled_answers, strict=True)
        assert ours.sampled_answers == [answer for word, answer in pairs if word and words.count(word) >= fewest]
        assert (ours.first_words, ours.greedy.text) == (words, theirs.greedy.text)
        assert ours.states == pytest.approx(theirs.states, abs=1e-4)
    assert 0 < sum(len(each.sampled_answers) for each in found) < 40 * len(QUESTIONS)
    assert sum(counted) == len(QUESTIONS)
