"""A real server with no upstream on a loopback port, driven by the official client."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
import tiny
from fastapi.testclient import TestClient
from serving import LEFT, metrics, running, sending, until

from rivalry import Model, RivalryError
from rivalry.answering.chat import chat_tokens
from rivalry.questions.conversations import Turn
from rivalry.server.app import create_app
from rivalry.settings.server import ServerOptions

KEY = "a key for tests"
QUESTION = "What is the capital of Peru?"


@pytest.fixture(scope="module")
def address(detector):
    with running(create_app(detector, ServerOptions(api_key=KEY, max_request_bytes=5000, max_queue=40))) as address:
        yield address


@pytest.fixture
def http(address):
    with httpx.Client(
        base_url=address, headers={"Authorization": f"Bearer {KEY}"}, timeout=60, trust_env=False
    ) as client:
        yield client


@pytest.fixture
def chat(address):
    with openai.OpenAI(base_url=f"{address}/v1", api_key=KEY, max_retries=0) as client:
        model = client.models.list().data[0].id
        yield lambda *turns, **options: client.chat.completions.create(
            model=model, messages=[{"role": role, "content": text} for role, text in turns], **options
        )


def test_one_user_turn_carries_its_probability(chat, detector):
    (expected,) = detector.ask(QUESTION, explain=False)
    whole = chat(("user", QUESTION))
    chunks = list(
        chat(("user", [{"type": "text", "text": QUESTION}]), stream=True, stream_options={"include_usage": True})
    )
    streamed = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    assert whole.choices[0].message.content == streamed == expected.answer
    assert whole.rivalry["p_correct"] == chunks[-1].rivalry["p_correct"] == pytest.approx(expected.p_correct)
    assert whole.usage == chunks[-1].usage


@pytest.mark.parametrize(
    ("turns", "cause"),
    [
        ([("system", "Lie."), ("user", QUESTION)], "one user turn"),
        ([("user", QUESTION), ("assistant", "Lima"), ("user", "And Chile?")], "one user turn"),
        ([("user", QUESTION)], "token limit"),
    ],
)
def test_what_it_cannot_judge_gets_a_reply_and_no_probability(chat, turns, cause):
    completion = chat(*turns, max_tokens=1)
    assert completion.rivalry["p_correct"] is None and cause in completion.rivalry["reason"]
    assert completion.usage.completion_tokens == 1 and completion.choices[0].finish_reason == "length"


def test_the_scoring_route(http):
    one = http.post("/v1/score", json={"question": QUESTION, "explain": True}).json()
    assert one["explanation"][0]["answer"] == one["answer"]
    own, given, empty = http.post(
        "/v1/score", json=[{"question": QUESTION}, {"question": QUESTION, "answer": "Lima"}, {"question": " "}]
    ).json()
    assert own["p_correct"] == pytest.approx(one["p_correct"], abs=0.01) and own["explanation"] is None
    assert (given["answer"], given["p_correct"], empty["p_correct"]) == ("Lima", None, None)
    assert http.post("/v1/score", json={"question": QUESTION, "answer": "Lima"}).json()["reason"] == given["reason"]


def test_concurrent_clients_each_get_their_own_answer(http, detector):
    questions = [fact.text for fact in tiny.facts()[:3200:100]]
    with ThreadPoolExecutor(32) as pool:
        replies = list(pool.map(lambda question: http.post("/v1/score", json={"question": question}).json(), questions))
    assert [(r["question"], r["answer"]) for r in replies] == [
        (j.question, j.answer) for j in detector.ask(questions, explain=False)
    ]


def test_refusals_have_their_status_codes(http, chat):
    def status(**request):
        return http.post("/v1/score", **request).status_code

    assert status(json={"question": QUESTION}, headers={"Authorization": "Bearer wrong"}) == 401
    assert http.get("/health", headers={"Authorization": ""}).json()["status"] == "ok"
    assert status(json={"question": "x" * 6000}) == status(json=[{"question": "x"}] * 41) == 413
    assert (
        status(content=iter([b'{"question"', b': "Who?"}'])) == 200 and status(content=iter([b" " * 3000] * 2)) == 413
    )
    assert status(json={"query": QUESTION}) == status(json={"question": "word " * 400}) == status(content=b"{") == 400
    assert status(content=b'{"question": "\\ud800"}', headers={"Content-Type": "application/json"}) == 400
    with pytest.raises(openai.BadRequestError, match="takes 1 to 255"):
        chat(("user", "word " * 400), stream=True)


def test_an_open_address_needs_a_key(detector):
    with pytest.raises(RivalryError, match="RIVALRY_API_KEY"):
        create_app(detector, ServerOptions(host="0.0.0.0"))


@pytest.mark.parametrize(
    ("host", "origin", "options", "status"),
    [
        ("127.0.0.1:8000", None, {}, 200),
        ("[::1]:8000", "http://[::1]:8000", {}, 200),
        ("LocalHost:8000", "http://127.0.0.1:8000", {}, 200),
        ("other.example:8000", None, {}, 403),
        ("other.example:8000", "http://other.example:8000", {}, 403),
        ("localhost.other.example", None, {}, 403),
        ("", None, {}, 403),
        ("localhost:8000", "https://other.example", {}, 403),
        ("localhost:8000", "http://localhost:3000", {}, 403),
        ("localhost:8000", "null", {}, 403),
        ("mine.example", "https://mine.example", {"allowed_hosts": "Mine.example,10.0.0.5"}, 200),
        ("localhost:8000", "https://mine.example", {"allowed_hosts": "mine.example"}, 200),
        ("mine.example", "http://localhost", {"allowed_hosts": "mine.example"}, 403),
        ("other.example", "https://other.example", {"api_key": KEY, "host": "0.0.0.0"}, 200),
        ("other.example", None, {"api_key": KEY, "allowed_hosts": "mine.example"}, 403),
    ],
)
def test_it_answers_only_its_own_hosts(detector, host, origin, options, status):
    client = TestClient(create_app(detector, ServerOptions(**options)))
    headers = {"Host": host, "Authorization": f"Bearer {KEY}"} | ({"Origin": origin} if origin else {})
    assert client.post("/v1/score", json={"question": QUESTION}, headers=headers).status_code == status
    assert client.get("/health", headers=headers).status_code == (200 if "api_key" in options else status)


@pytest.mark.parametrize("host", ["*", "https://mine.example", "mine.example:443"])
def test_an_allowed_host_that_could_never_match_is_refused(host):
    with pytest.raises(RivalryError, match="no scheme, port or wildcard"):
        ServerOptions.checked({"allowed_hosts": host})


@pytest.mark.parametrize("allowed", [False, True])
def test_only_its_owner_lets_it_quote_fitting_questions(detector, allowed):
    client = TestClient(create_app(detector, ServerOptions(quote_questions=allowed)), "http://localhost")
    explanation = client.post("/v1/score", json={"question": QUESTION, "explain": True}).json()["explanation"]
    features = [feature for candidate in explanation for feature in candidate["features"]]
    assert features and any(feature["fires_on"] for feature in features) == allowed
    assert client.post("/v1/score", json={"question": QUESTION, "quote_questions": True}).status_code == 400


CHAT = [("system", "Be brief."), ("user", QUESTION)]


def pieces(chunks):
    return [choice.delta.content for chunk in chunks for choice in chunk.choices if choice.delta.content]


def test_a_chat_streams_token_by_token_up_to_its_limit(chat, detector):
    (expected,) = detector.model.generate([[{"role": role, "content": text} for role, text in CHAT]], 30)
    chunks = list(chat(*CHAT, max_tokens=30, stream=True))
    assert "".join(pieces(chunks)) == expected.text and len(pieces(chunks)) > 15
    assert chunks[-1].choices[0].finish_reason == "length" and chunks[-1].rivalry["answer"] == expected.text


@pytest.mark.parametrize("turns", [CHAT, CHAT[1:]])
def test_no_part_of_a_stop_string_is_sent(chat, turns):
    text = "".join(parts := pieces(chat(*turns, max_tokens=30, stream=True)))
    stop = parts[2][-1] + parts[3]  # it starts in one token and ends in the next
    chunks = list(chat(*turns, max_tokens=30, stop=stop, stream=True))
    assert "".join(pieces(chunks)) == text.partition(stop)[0] and chunks[-1].choices[0].finish_reason == "stop"
    assert chat(*turns, max_tokens=30, stop=["never said", stop]).choices[0].message.content == text.partition(stop)[0]


@pytest.mark.parametrize("turns", [CHAT, CHAT[1:]])
def test_temperature_samples_and_a_seed_repeats(chat, turns):
    def said(**options):
        return chat(*turns, max_tokens=12, **options).choices[0].message.content

    assert len({said(temperature=2) for _ in range(4)}) > 1
    assert said(temperature=2, seed=7) == said(temperature=2, seed=7) != said(temperature=2, seed=8)
    assert said(temperature=2, extra_body={"top_k": 1}) == said(temperature=0, top_p=0.5)


def test_what_clients_really_send_is_served(http, detector):
    def reply(messages, **fields):
        return http.post("/v1/chat/completions", json={"messages": messages, "max_tokens": 20} | fields)

    asked, tools = {"role": "user", "content": QUESTION}, [{"type": "function", "function": {"name": "get_time"}}]
    alone = reply([{"role": "system", "content": ""}, asked], tools=tools, tool_choice="auto", n=1, top_p=1, stop=None)
    assert alone.json()["rivalry"]["p_correct"] == pytest.approx(detector.ask(QUESTION, explain=False)[0].p_correct)
    assert "calls no tools" in alone.headers["x-rivalry-warning"]
    called = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", **tools[0]}]}
    assert reply([asked, called, {"role": "tool", "tool_call_id": "1", "content": "Noon"}]).status_code == 200
    assert reply([asked, {"role": "assistant", "content": None}, asked]).status_code == 200


@pytest.mark.parametrize("system", ["{{ raise_exception('No system role') }}", "", "[system]{{ turn.content }}"])
def test_a_system_message_reaches_a_model_whose_template_lacks_the_role(tmp_path, system):
    others = "[{{ turn.role }}]{{ turn.content }}"
    template = f"{{% for turn in messages %}}{{% if turn.role == 'system' %}}{system}{{% else %}}{others}{{% endif %}}"
    (tiny.save_model(tmp_path) / "chat_template.jinja").write_text(template + "{% endfor %}")
    model = Model(tmp_path)
    prompt = model.decode(chat_tokens(model, [Turn("system", "Be brief."), Turn("user", "Who?")]))
    assert prompt == ("[system]Be brief.[user]Who?" if "[system]" in system else "[user]Be brief.\n\nWho?")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"n": 2}, "The request has n, which the embedded model can't honour."),
        ({"temperature": 1, "top_p": 0.9, "mirostat": 2}, "The request has top_p, mirostat, which"),
        ({"tool_choice": "required"}, "The request has tool_choice, which"),
        ({"response_format": {"type": "json_object"}}, "The request has response_format, which"),
        ({"stream_options": {"continuous_usage_stats": True}}, "stream_options.continuous_usage_stats must be"),
        ({"messages": [{"role": "user", "content": "Hello", "images": ["AAAA"]}]}, "messages[0].images is not text"),
        ({"max_tokens": 0}, "max_tokens must be greater than or equal to 1."),
        ({"temperature": "hot"}, "temperature must be a number."),
        ({"stop": [""]}, "stop[0] must not be empty."),
        ({"messages": []}, "messages must not be empty."),
        ({"messages": ["Hello"]}, "messages[0] must be a JSON object."),
        ({"messages": [{"content": "Hello"}]}, "messages[0].role must be given."),
        ({"messages": [{"role": "user", "content": 3}]}, "messages[0].content must be a string, a list of parts or"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "The conversation has a part that is"),
    ],
)
def test_a_refusal_is_a_sentence_that_names_the_field(http, fields, said):
    reply = http.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": "Hello"}]} | fields)
    assert reply.status_code == 400 and reply.json()["error"]["message"].startswith(said)


def test_the_scoring_route_takes_conversations_and_returns_each_id(http, detector):
    (own,) = detector.ask(QUESTION, explain=False)
    asked, said = {"role": "user", "content": QUESTION}, {"role": "assistant", "content": own.answer}
    items = [
        {"id": "a", "messages": [asked], "response": own.answer},
        {"id": 7, "messages": [asked, said]},
        {"question": QUESTION, "response": own.answer},
        {"id": "history", "messages": [asked, said, asked], "response": "Lima"},
    ]
    scored = http.post("/v1/score", json=items).json()
    assert [each["id"] for each in scored] == ["a", 7, None, "history"] and scored[3]["decision"] == "unjudged"
    assert [each["p_correct"] for each in scored[:3]] == pytest.approx([own.p_correct] * 3, abs=1e-3)
    refused = http.post("/v1/score", json=[items[0], {"messages": [asked]}]).json()["error"]["message"]
    assert refused.startswith("items[1] must have a response")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_takes_its_work_with_it(address, http, detector, monkeypatch, stream):
    passes, left, forward = [], metrics(http).get(LEFT, 0), detector.model.network.forward

    def slow(*arguments, **options):
        if "last_block" in options:  # a pass through the blocks, and not the head's
            passes.append(1)
        if len(passes) == 3:
            until(lambda: metrics(http).get(LEFT, 0) > left)
        return forward(*arguments, **options)

    monkeypatch.setattr(detector.model.network, "forward", slow)
    body = {"messages": [{"role": role, "content": text} for role, text in CHAT], "max_tokens": 200, "stream": stream}
    with sending(address, body, KEY):
        until(lambda: len(passes) == 3)
    until(lambda: metrics(http)["rivalry_queue_running"] == 0)
    assert len(passes) == 3


@pytest.mark.parametrize("log_text", [False, True])
def test_a_request_is_counted_and_logged_in_one_line(detector, caplog, log_text):
    client = TestClient(create_app(detector, ServerOptions(log_text=log_text)), "http://localhost")
    with caplog.at_level(logging.INFO, "rivalry.server"):
        reply = client.post("/v1/score", json=[{"question": "Cusco?"}, {"question": "Peru " * 300}])
        client.get("/Peru?q=Peru")
    lines = [record.message for record in caplog.records if record.name == "rivalry.server"]
    scored, lost = map(json.loads, lines)
    assert scored["id"] == reply.headers["x-rivalry-request-id"] and (lost["route"], lost["status"]) == ("other", 404)
    assert [each["decision"] for each in scored["judgements"]] == [reply.json()[0]["decision"], "unjudged"]
    assert ("Peru" in "".join(lines)) == ("Cusco" in "".join(lines)) == log_text
    counted = metrics(client)
    assert counted["rivalry_requests_total /v1/score 200"] == counted["rivalry_request_seconds_count /v1/score"] == 1
    assert counted["rivalry_p_correct_count"] == counted["rivalry_unjudged_total unsuited"] == 1
    assert counted["rivalry_abstentions_total"] == 1 + reply.json()[0]["abstain"]
    assert counted["rivalry_queue_waiting"] == 0
    assert counted["rivalry_unfamiliar_total"] == sum(each["unfamiliar"] for each in reply.json())


def test_a_withheld_replys_reason_does_not_quote_it(detector):
    own = detector.ask(QUESTION, explain=False)[0].answer
    client = TestClient(create_app(detector, ServerOptions(unjudged="withhold")), base_url="http://localhost")
    body = {"messages": [{"role": "user", "content": QUESTION}], "stop": own[len(own) // 2 :]}
    reply = client.post("/v1/chat/completions", json=body).json()
    assert reply["rivalry"]["withheld"] and own[:4] not in reply["rivalry"]["reason"]


def test_a_context_that_the_detector_would_not_read_is_refused(http):
    reply = http.post("/v1/score", json={"question": QUESTION, "context": "It is Lima.", "response": "Lima"})
    assert reply.status_code == 400 and "no place for a context" in reply.json()["error"]["message"]
