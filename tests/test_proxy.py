"""The proxy in front of stand-ins, with a judge whose verdict each test chooses by the reply's words."""

import copy
import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import httpx
import openai
import pytest
from langchain_openai import ChatOpenAI
from serving import LEFT, StandIn, chunk, metrics, running, sending, streamed, until
from starlette.responses import Response

from rivalry import RivalryError
from rivalry.detector.judgement import Span
from rivalry.server.app import create_app
from rivalry.settings.server import ServerOptions

ROUTE = "/v1/chat/completions"
RIGHT, WRONG, FAULT, STALL = "It is Lima.", "It is Quito.", "Break the judge.", "Stall the judge."
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def standing():
    stand_in = StandIn()
    with running(stand_in.app) as stand_in.address:
        yield stand_in


@pytest.fixture
def upstream(standing):
    standing.reset()
    return standing


@pytest.fixture
def released():
    return threading.Event()


@pytest.fixture
def proxy(detector, upstream, released):
    """Starts one with some options, and gives a client of it."""

    def verdict(text):
        if text == FAULT:
            raise KeyError(text)
        if text == STALL:
            released.wait()
        spans = [Span(6, 11, 0.9, "Quito")] * (text == WRONG)
        return replace(
            detector.unjudged("", "", text), p_correct=0.1 if spans else 0.9, abstain=bool(spans), spans=spans
        )

    scripted = copy.copy(detector)
    scripted.judge = lambda conversations, responses: list(map(verdict, responses))
    with ExitStack() as stack:

        def start(**options):
            app = create_app(scripted, ServerOptions(**{"upstream": upstream.address} | options))
            address = stack.enter_context(running(app))
            return stack.enter_context(httpx.Client(base_url=address, timeout=120, trust_env=False))

        yield start
        released.set()


def asking(text, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": text}]} | fields


def official(http):
    return openai.OpenAI(base_url=f"{http.base_url}/v1", api_key="theirs", max_retries=0).chat.completions


def said(http, text, stream, **fields):
    """The text, the finish reason and the judgement, as the official client gets them."""
    reply = official(http).create(**asking(text, stream=stream, **fields))
    if not stream:
        return reply.choices[0].message.content, reply.choices[0].finish_reason, reply.rivalry
    chunks = list(reply)
    choices = [choice for each in chunks for choice in each.choices]
    (finish,) = [choice.finish_reason for choice in choices if choice.finish_reason]
    return "".join(choice.delta.content or "" for choice in choices), finish, chunks[-1].rivalry


def test_a_request_and_its_reply_pass_whole(proxy, upstream):
    body = json.dumps(asking(WRONG, tools=[{"type": "function"}], mirostat=2.50), indent=3).encode()
    reply = proxy().post(ROUTE, content=iter([body[:9], body[9:]]), headers={"X-Trace": "1"})
    ((request, received),) = upstream.requests
    assert (request.url.path, received, request.headers["x-trace"]) == (ROUTE, body, "1")
    direct = httpx.post(upstream.address + ROUTE, content=body, trust_env=False).json()
    judgement = reply.json()["rivalry"]
    assert reply.json() == direct | {"system_fingerprint": "b1;rivalry=doubted", "rivalry": judgement}
    assert (reply.headers["x-request-id"], reply.headers["x-rivalry-decision"]) == ("theirs", "doubted")
    assert judgement["spans"][0]["text"] == "Quito" and not judgement["withheld"]


def test_text_arrives_before_the_upstream_or_the_judge_has_finished(proxy, upstream, released):
    goes_on, usage = threading.Event(), chunk({}, choices=[], usage={"total_tokens": 3})
    upstream.reply = streamed(chunk({"content": STALL[:5]}), goes_on, chunk({"content": STALL[5:]}, "length"), usage)
    chunks = official(proxy()).create(**asking("", stream=True))
    assert next(chunks).choices[0].delta.content == STALL[:5]
    goes_on.set()
    assert next(chunks).choices[0].delta.content == STALL[5:]
    released.set()
    finish, last = chunks
    assert (finish.choices[0].finish_reason, last.usage.total_tokens) == ("length", 3)
    assert last.rivalry["answer"] == STALL and last.rivalry["decision"] == "passed"


def test_a_stream_may_be_cut_into_pieces_anywhere(proxy, upstream):
    text = "Li\u2028ma \x85日本"
    whole = (b": hello\n\n" + chunk({"content": text}) + b"data: [DONE]").replace(b"\n", b"\r\n")
    upstream.reply = streamed(*(whole[n : n + 1] for n in range(len(whole))))
    got, finish, judgement = said(proxy(), "", True)
    assert got == judgement["answer"] == text and finish == "stop"


@both_ways
def test_a_withheld_reply_leaves_no_trace_of_its_text(proxy, stream):
    http = proxy(doubted="withhold")
    text, finish, judgement = said(http, WRONG, stream)
    assert "withheld" in text and finish == "content_filter" and judgement["withheld"] and judgement["p_correct"] == 0.1
    assert (
        "Quito" not in http.post(ROUTE, json=asking(WRONG, stream=stream, stream_options={"include_usage": True})).text
    )
    assert said(http, RIGHT, stream)[:2] == (RIGHT, "stop") and said(http, FAULT, stream)[:2] == (FAULT, "stop")
    two = http.post(ROUTE, json=asking(f"{RIGHT}|{WRONG}", n=2, stream=stream)).text
    assert "Lima" in two and "Quito" not in two and "rivalry=passed,doubted-withheld" in two
    assert "could not be checked" in said(proxy(unjudged="withhold"), FAULT, stream)[0]


@both_ways
def test_a_note_follows_the_text_unless_that_is_json(proxy, stream):
    http = proxy(doubted="note")
    assert said(http, WRONG, stream)[0] == f'{WRONG}\n\n[This reply may be wrong. Check: "Quito"]'
    assert said(http, WRONG, stream, response_format={"type": "json_object"})[0] == WRONG
    assert said(http, WRONG, stream, extra_body={"guided_json": {}})[0] == WRONG
    assert said(http, RIGHT, stream)[0] == RIGHT


@pytest.mark.parametrize(("doubted", "label"), [("flag", "doubted"), ("withhold", "doubted-withheld")])
def test_the_decision_reaches_langchain(proxy, doubted, label):
    model = ChatOpenAI(base_url=f"{proxy(doubted=doubted).base_url}/v1", api_key="none", model="m", stream_usage=True)
    for text, expected in ((RIGHT, "passed"), (WRONG, label), (FAULT, "unjudged")):
        first, *rest = model.stream(text)
        for message in (model.invoke(text), sum(rest, first)):
            assert message.response_metadata["system_fingerprint"] == f"b1;rivalry={expected}"
            assert (message.content == text) == ("withheld" not in expected)


def test_tool_calls_pass_unjudged_even_where_the_unjudged_are_withheld(proxy, upstream):
    call = {"index": 0, "id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    upstream.reply = streamed(chunk({"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"))
    first, last = official(proxy(unjudged="withhold")).create(**asking("", stream=True))
    assert first.choices[0].delta.tool_calls[0].function.name == "find" and not last.choices[0].delta.tool_calls
    assert last.choices[0].finish_reason == "tool_calls" and last.rivalry["decision"] == "unjudged"


@both_ways
def test_the_reply_arrives_when_the_judge_fails_or_falls_behind(proxy, released, stream):
    patient, hasty = proxy(max_queue=1), proxy(judge_timeout=0.05)
    text, _, judgement = said(patient, FAULT, stream)
    assert (text, judgement["p_correct"], judgement["reason"]) == (FAULT, None, "Judging failed, with KeyError.")
    text, _, judgement = said(hasty, STALL, stream)
    assert (text, judgement["p_correct"]) == (STALL, None) and "within 0.05 seconds" in judgement["reason"]
    with ThreadPoolExecutor() as pool:
        for gauge in ("running", "waiting"):
            pool.submit(said, patient, STALL, stream)
            until(lambda gauge=gauge: metrics(patient)[f"rivalry_queue_{gauge}"] == 1)
        text, _, judgement = said(patient, RIGHT, stream)
        released.set()
    assert text == RIGHT and "queue is full" in judgement["reason"]


@both_ways
@pytest.mark.parametrize("status", [307, 400, 429, 500])
def test_the_upstreams_errors_come_through_as_they_are(proxy, upstream, stream, status):
    headers = {"Retry-After": "7", "Location": f"{upstream.address}/elsewhere"}
    upstream.reply = Response(b"<b>No</b>", status, headers, "text/html")
    reply = proxy().post(ROUTE, json=asking(RIGHT, stream=stream))
    assert (reply.status_code, reply.content, reply.headers["retry-after"]) == (status, b"<b>No</b>", "7")
    assert len(upstream.requests) == 1 and "location" not in reply.headers


def test_an_upstream_that_is_down_or_slow_is_named_as_the_cause(proxy, upstream):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = proxy(upstream=f"http://127.0.0.1:{closed.getsockname()[1]}").post(ROUTE, json=asking(RIGHT))
    assert (down.status_code, down.json()["error"]["message"]) == (502, "The upstream can't be reached.")
    upstream.stalls = True
    slow = proxy(upstream_timeout=0.5).post(ROUTE, json=asking(RIGHT))
    assert (slow.status_code, slow.json()["error"]["message"]) == (504, "The upstream was silent for 0.5 seconds.")


@pytest.mark.parametrize("doubted", ["flag", "withhold"])
@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (OSError(), "broke off"),
        (b"data: {", "ended before"),
        (b'data: {"error": {"message": "No memory"}}\n\n', "No memory"),
        (b'error: {"message": "No memory"}\n\ndata: [DONE]\n\n', "No memory"),
    ],
)
def test_a_stream_that_is_cut_off_ends_in_an_error(proxy, upstream, ending, message, doubted):
    upstream.reply, got = streamed(chunk({"content": "It is"}), ending), []
    if (message, doubted) == ("No memory", "withhold"):
        message = "reported an error"  # its own words might quote the held text
    with pytest.raises(openai.APIError, match=message):
        for each in official(proxy(doubted=doubted)).create(**asking("", stream=True)):
            got.append(each.choices[0].delta.content)
    assert got == ["It is"] * (doubted == "flag")


def test_an_error_midway_does_not_carry_held_text_out(proxy, upstream):
    upstream.reply = streamed(chunk({"content": WRONG}, "error", error={"message": f"Can't parse {WRONG}"}))
    reply = proxy(doubted="withhold").post(ROUTE, json=asking("", stream=True)).text
    assert "error" in reply and "Quito" not in reply


@pytest.mark.parametrize("doubted", ["flag", "withhold"])
def test_usage_beside_an_empty_choice_stays_last(proxy, upstream, doubted):
    upstream.reply = streamed(chunk({"content": WRONG}), chunk({}, "stop"), chunk({}, usage={"total_tokens": 3}))
    *_, last = official(proxy(doubted=doubted)).create(**asking("", stream=True))
    assert last.usage.total_tokens == 3 and last.rivalry["decision"] == "doubted"


def test_a_stream_that_breaks_between_its_choices_ends_in_an_error(proxy, upstream):
    upstream.reply = streamed(chunk({"content": RIGHT}, "stop"), OSError())
    with pytest.raises(openai.APIError, match="broke off"):
        list(official(proxy()).create(**asking("", stream=True, n=2)))


def test_the_clients_stream_helper_follows_when_the_first_choice_is_withheld(proxy):
    with official(proxy(doubted="withhold")).stream(**asking(f"{WRONG}|{RIGHT}", n=2)) as stream:
        first, second = stream.until_done().current_completion_snapshot.choices
    assert "withheld" in first.message.content and second.message.content == RIGHT


def test_a_refusal_does_not_hand_on_the_upstreams_key(proxy, upstream):
    upstream.reply = Response("Unknown key secret-2", 401)
    reply = proxy(upstream_key="secret-2").post(ROUTE, json=asking(RIGHT))
    assert (reply.status_code, reply.text) == (401, "Unknown key [the upstream's key]")


def test_a_client_that_leaves_frees_the_upstream_and_the_judge(proxy, upstream):
    http, upstream.stalls = proxy(), True
    with sending(str(http.base_url), asking(RIGHT)):
        until(lambda: upstream.requests)
    until(upstream.was_left.is_set)
    upstream.stalls = False
    with sending(str(http.base_url), asking(STALL)):
        until(lambda: metrics(http)["rivalry_queue_running"] == 1)
        with sending(str(http.base_url), asking(RIGHT, stream=True)):
            until(lambda: metrics(http)["rivalry_queue_waiting"] == 1)
        until(lambda: metrics(http)["rivalry_queue_waiting"] == 0)
    until(lambda: metrics(http).get(LEFT) == 3)


def test_of_64_clients_each_that_stays_gets_its_own_reply(proxy):
    http = proxy(judge_timeout=120)

    def client(number):
        body = asking(f"Reply {number} " * (1 + number % 8 * 100), stream=bool(number % 2))
        if number % 3 == 0:
            with sending(str(http.base_url), body):
                return True
        last = http.post(ROUTE, json=body).text.removesuffix("data: [DONE]\n\n").rpartition("data: ")[2]
        judgement = json.loads(last)["rivalry"]
        return (judgement["answer"], judgement["decision"]) == (body["messages"][0]["content"], "passed")

    with ThreadPoolExecutor(64) as pool:
        assert all(pool.map(client, range(64)))
    until(lambda: metrics(http)["rivalry_queue_running"] == metrics(http)["rivalry_queue_waiting"] == 0)


@pytest.mark.parametrize(
    ("options", "sent"),
    [({}, "Bearer secret-1"), ({"api_key": "secret-1"}, None), ({"upstream_key": "secret-2"}, "Bearer secret-2")],
)
def test_a_key_goes_only_where_it_belongs_and_to_no_log(proxy, upstream, caplog, options, sent):
    with caplog.at_level(logging.DEBUG):
        http = proxy(**options, log_text=True)
        assert http.post(ROUTE, json=asking(FAULT), headers={"Authorization": "Bearer secret-1"}).status_code == 200
        until(lambda: "unjudged" in caplog.text)
    assert upstream.requests[0][0].headers.get("authorization") == sent
    assert "secret" not in caplog.text + repr(ServerOptions(**options))


def test_requests_go_to_the_named_address_alone(proxy, upstream, monkeypatch):
    other = StandIn()
    with running(other.app) as elsewhere:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, elsewhere)
        http, upstream.reply = proxy(upstream=f"{upstream.address}/openai/v1/"), Response("{}")
        assert http.get("/v1/models", headers={"Host": f"localhost:{elsewhere.rpartition(':')[2]}"}).json() == {}
        assert http.post("/v1/completions").status_code == http.get("/v1/models/%2e%2e/admin").status_code == 404
    assert [request.url.path for request, _ in upstream.requests] == ["/openai/v1/models"] and not other.requests


@pytest.mark.parametrize("address", ["localhost:11434", "http://me:secret@localhost", "http://localhost/?key=secret"])
def test_an_address_that_is_not_plain_is_refused_and_not_repeated(address):
    with pytest.raises(RivalryError, match="http or https address") as refusal:
        ServerOptions.checked({"upstream": address})
    assert "secret" not in str(refusal.value)


def test_it_is_not_its_own_upstream():
    with pytest.raises(RivalryError, match="give this server another, with --port"):
        ServerOptions.checked({"upstream": "http://localhost:8000/v1"})
