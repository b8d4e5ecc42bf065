"""The proxy in front of a real OpenAI-compatible server, `transformers serve`, with a tiny model."""

import os
import socket
import subprocess
import sys

import httpx
import openai
import pytest
import tiny
from langchain_openai import ChatOpenAI
from serving import running, until
from transformers import GenerationConfig

from rivalry.server.app import create_app
from rivalry.settings.server import ServerOptions

CHAT = [
    {"role": "system", "content": "Lima is the capital of Peru."},
    {"role": "user", "content": "What is the capital of Peru?"},
]


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    folder = tiny.save_model(tmp_path_factory.mktemp("upstream"), sharpness=4)
    GenerationConfig(eos_token_id=1, suppress_tokens=[0, 1]).save_pretrained(folder)  # so that it says something
    (folder / "chat_template.jinja").write_text("{% for turn in messages %}{{ turn.content }}\n{% endfor %}A:")
    return str(folder)


@pytest.fixture(scope="module")
def bare(name):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", name, "--device", "cpu"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

    def is_up():
        assert server.poll() is None
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], env=environment) as server:
        try:
            until(is_up, 600)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def proxy(reader, bare):
    with running(create_app(reader, ServerOptions(upstream=bare, judge_timeout=600))) as address:
        yield f"{address}/v1"


def create(address, **fields):
    return openai.OpenAI(base_url=address, api_key="none", max_retries=0).chat.completions.create(**fields)


def test_the_official_client_gets_the_upstreams_reply_and_its_judgement(name, bare, proxy, reader):
    fields = {"model": name, "messages": CHAT, "max_tokens": 8, "temperature": 0}
    direct, whole = create(bare, **fields), create(proxy, **fields)
    chunks = list(create(proxy, **fields, stream=True, stream_options={"include_usage": True}))
    assert (whole.choices, whole.usage) == (direct.choices, direct.usage) and chunks[-1].usage == direct.usage
    pieces = [choice.delta.content or "" for each in chunks for choice in each.choices]
    unproxied = [choice.delta.content or "" for each in create(bare, **fields, stream=True) for choice in each.choices]
    assert list(filter(None, pieces)) == list(filter(None, unproxied)) and len(set(pieces)) > 3
    for text, got in ((whole.choices[0].message.content, whole.rivalry), ("".join(pieces), chunks[-1].rivalry)):
        (expected,) = reader.judge([CHAT], [text])
        assert 0 <= got["p_correct"] == pytest.approx(expected.p_correct)


def test_langchain_gets_the_decision(name, proxy):
    model = ChatOpenAI(base_url=proxy, api_key="none", model=name, temperature=0, extra_body={"max_tokens": 8})
    decision = create(proxy, model=name, messages=CHAT, max_tokens=8, temperature=0).rivalry["decision"]
    first, *rest = model.stream(CHAT)
    for message in (model.invoke(CHAT), sum(rest, first)):
        assert message.content and message.response_metadata["system_fingerprint"].endswith(f"rivalry={decision}")
    assert decision != "unjudged"


def test_its_refusal_comes_through(name, bare, proxy):
    body = {"model": name, "messages": CHAT, "no_such_field": 1}
    direct, proxied = (httpx.post(f"{each}/chat/completions", json=body, trust_env=False) for each in (bare, proxy))
    assert (proxied.status_code, proxied.content) == (direct.status_code, direct.content) and direct.is_client_error
