"""A real server on a loopback port, driven by the official client."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
import tiny
import uvicorn
from fastapi.testclient import TestClient

from rivalry import RivalryError
from rivalry.server.app import create_app
from rivalry.server.batching import Batcher, QueueFull
from rivalry.settings.server import ServerOptions

KEY = "a key for tests"
QUESTION = "What is the capital of Peru?"


@pytest.fixture(scope="module")
def address(detector):
    app = create_app(detector, ServerOptions(api_key=KEY, max_request_bytes=5000, max_queue=40))
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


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
    assert given["answer"] == "Lima" and 0 <= given["p_correct"] <= 1 and empty["p_correct"] is None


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
    assert status(content=iter([b"{}"])) == 411
    assert status(json={"query": QUESTION}) == status(json={"question": "word " * 400}) == status(content=b"{") == 400
    assert status(content=b'{"question": "\\ud800"}', headers={"Content-Type": "application/json"}) == 400
    with pytest.raises(openai.BadRequestError, match="n: "):
        chat(("user", QUESTION), n=2)
    with pytest.raises(openai.BadRequestError, match="takes 1 to 255"):
        chat(("user", "word " * 400))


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


def test_waiting_requests_share_a_call_and_a_fault_spares_the_next():
    batcher, calls = Batcher(max_waiting=3), []

    def work(items):
        calls.append(items)
        return [1 / item for item in items]

    async def requests(*items):
        return await asyncio.gather(*(batcher.submit(work, [item]) for item in items), return_exceptions=True)

    assert isinstance(asyncio.run(requests(0))[0], ZeroDivisionError)
    *served, refused = asyncio.run(requests(1, 2, 4, 8))
    assert served == [[1], [0.5], [0.25]] and isinstance(refused, QueueFull) and calls == [[0], [1, 2, 4]]
