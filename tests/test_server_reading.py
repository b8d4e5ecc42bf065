"""A reading detector behind the server: spans, for an upstream's replies and the embedded model's."""

import logs
import openai
import pytest
from fastapi.testclient import TestClient
from serving import StandIn, chunk, running, streamed

from rivalry.server.app import create_app
from rivalry.settings.server import ServerOptions

BAD, GOOD = logs.shop_log(2, seed=1)


def chunks_from(address, row, **fields):
    client = openai.OpenAI(base_url=f"{address}/v1", api_key="none", max_retries=0)
    chunks = list(client.chat.completions.create(model="m", messages=logs.conversation(row), stream=True, **fields))
    return "".join(choice.delta.content or "" for each in chunks for choice in each.choices), chunks[-1].rivalry


def test_a_streamed_replys_spans_follow_its_text(reader):
    upstream = StandIn()
    with running(upstream.app) as address:
        app = create_app(reader, ServerOptions(upstream=address, judge_timeout=600))
        with running(app) as proxy:
            for row, decision in ((BAD, "doubted"), (GOOD, "passed")):
                upstream.reply = streamed(*(chunk({"content": each}) for each in row["response"]), chunk({}, "stop"))
                text, judgement = chunks_from(proxy, row)
                assert text == row["response"] and judgement["decision"] == decision
                assert len(judgement["spans"]) == len(row["spans"])
                for span, marked in zip(judgement["spans"], row["spans"], strict=True):
                    assert span["text"] == text[span["start"] : span["end"]] and span["end"] > marked["start"]


def test_the_embedded_models_reply_to_a_conversation_is_judged(reader):
    with running(create_app(reader, ServerOptions(judge_timeout=600))) as address:
        text, judgement = chunks_from(address, GOOD, max_tokens=12)
    (expected,) = reader.judge([logs.conversation(GOOD)], [text])
    assert 0 <= judgement["p_correct"] == pytest.approx(expected.p_correct, abs=1e-4)


def test_a_logs_row_is_scored_in_either_form(reader):
    client = TestClient(create_app(reader, ServerOptions()), "http://localhost")
    as_question = {"id": 1} | {name: BAD[name] for name in ("question", "context", "response")}
    as_messages = {"id": 2, "messages": logs.conversation(BAD), "response": BAD["response"]}
    first, second = client.post("/v1/score", json=[as_question, as_messages]).json()
    assert (first["id"], second["id"]) == (1, 2) and first["spans"] and first["decision"] == "doubted"
    assert first["p_correct"] == pytest.approx(second["p_correct"], abs=1e-4)
