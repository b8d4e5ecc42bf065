"""What the server costs, measured from outside. It starts `rivalry serve` itself, with any further options.

python benchmarks/server.py first-text grounding --upstream http://127.0.0.1:8080/v1
python benchmarks/server.py rate grounding
python benchmarks/server.py crowd grounding [--upstream URL]
python benchmarks/server.py sharing grounding
python benchmarks/server.py questions DETECTOR
"""

import argparse
import itertools
import json
import random
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import httpx

from rivalry.questions.sources import load_questions

FACTS = load_questions("facts").questions
chance = random.Random(0)
# llama-server may close a kept connection just as it is used again.
http = httpx.Client(
    timeout=900, trust_env=False, limits=httpx.Limits(max_connections=None, max_keepalive_connections=0)
)


@dataclass
class Reply:
    text: str = ""
    first_text: float = 0
    last_text: float = 0
    end: float = 0
    judgement: dict | None = None
    prompt_tokens: int = 0


def conversation(facts, tag=""):
    """A passage of some facts, about 14 tokens each, and a question on the last. With none, a question alone."""
    some = chance.sample(FACTS, max(facts, 1))
    passage = {"role": "system", "content": "\n".join(f"{each.text.rstrip('?')}: {each.answers[0]}." for each in some)}
    return [passage] * bool(facts) + [{"role": "user", "content": f"{tag}{some[-1].text}"}]


def chat(base, messages, max_tokens, patience=900):
    fields = {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    body = {"model": arguments.name, "messages": messages, "max_tokens": max_tokens} | fields
    reply, start = Reply(), time.perf_counter()
    with http.stream("POST", f"{base}/chat/completions", json=body, timeout=patience) as response:
        for line in response.raise_for_status().iter_lines():
            chunk = json.loads(line[5:]) if line.startswith("data: {") else {}
            reply.end = time.perf_counter() - start
            if text := "".join(choice["delta"].get("content") or "" for choice in chunk.get("choices", ())):
                reply.text, reply.first_text, reply.last_text = (
                    reply.text + text,
                    reply.first_text or reply.end,
                    reply.end,
                )
            reply.judgement = chunk.get("rivalry", reply.judgement)
            reply.prompt_tokens = (chunk.get("usage") or {}).get("prompt_tokens", reply.prompt_tokens)
            if reply.end > patience or (reply.text and patience < 900):
                raise httpx.ReadTimeout("The client leaves.")
    return reply


def metric(base, name):
    return float(re.search(rf"^{name} (.*)", http.get(f"{base.removesuffix('/v1')}/metrics").text, re.M)[1])


def scored(base, facts):
    messages = conversation(facts)
    response = " ".join(messages[0]["content"].splitlines()[: max(facts // 4, 1)])
    return http.post(f"{base}/score", json={"messages": messages, "response": response}).raise_for_status().json()


def first_text(base):
    """One short prompt, which the upstream has cached: that leaves the least time to hide in."""
    short, long, is_over = conversation(2), conversation(30), False

    def compare(label):
        times = {arguments.upstream: [], base: []}
        for each in [arguments.upstream, base, base, arguments.upstream] * 6:  # each follows both equally often
            times[each].append(chat(each, short, 1).first_text)
        bare, proxied = (1000 * median(each) for each in times.values())
        print(f"{label}: bare {bare:.1f} ms, proxied {proxied:.1f} ms")

    def keep_busy():
        while not is_over:
            scored(base, 8)

    assert chat(base, short, 1).judgement["p_correct"] is not None
    compare("Judge idle")
    with ThreadPoolExecutor() as pool:
        pool.submit(keep_busy)
        try:
            compare("Judge busy")
        finally:
            is_over = True
    for messages in (short, long):
        replies = [chat(base, messages, 12) for _ in range(3)]
        tokens = replies[0].judgement["prompt_tokens"] + replies[0].judgement["answer_tokens"]
        print(
            f"At {tokens} tokens the judgement follows the text by {median(r.end - r.last_text for r in replies):.2f} s"
        )


def rate(base):
    for facts, count in ((4, 32), (32, 8)):
        start = time.perf_counter()
        with ThreadPoolExecutor(8) as pool:
            judged = list(pool.map(lambda facts: scored(base, facts), [facts] * count))
        assert all(each["p_correct"] is not None for each in judged)
        tokens = median(each["prompt_tokens"] + each["answer_tokens"] for each in judged)
        print(f"{count / (time.perf_counter() - start):.2f} judgements a second, of {tokens:.0f} tokens each")


def crowd(base):
    def client(number, messages):
        if number % 3 == 0:  # it leaves at its first text, or after a second without any
            with suppress(httpx.ReadTimeout):
                chat(base, messages, 100, patience=1)
            return None
        reply = chat(base, messages, 4 + number % 5 * 4)
        is_judged = reply.judgement["p_correct"] is not None
        is_own = not is_judged or reply.judgement["question"] == messages[-1]["content"]
        return bool(reply.text) and is_own and reply.judgement["answer"] == reply.text, is_judged

    for round_number in range(1, arguments.rounds + 1):
        sizes = itertools.cycle([1, 1, 2, 2, 4, 4, 8, 12])
        asked = [conversation(next(sizes), f"Ticket {round_number}-{number}: ") for number in range(64)]
        with ThreadPoolExecutor(64) as pool:
            own, judged = zip(*filter(None, pool.map(client, range(64), asked)), strict=True)
        memory, left = metric(base, "process_resident_memory_bytes"), metric(base, "rivalry_queue_running")
        print(
            f"Round {round_number}: {sum(own)} of {len(own)} got their own reply, {sum(judged)} judged; "
            f"{memory / 2**20:.0f} MiB, {left:.0f} jobs left",
            flush=True,
        )


def sharing(base):
    """The short question is asked again and again, for as long as the long chat lasts."""
    short = conversation(0)
    if chat(base, short, 16).judgement["p_correct"] is None:  # a reading detector needs a passage
        short = conversation(1)
        assert chat(base, short, 16).judgement["p_correct"] is not None
    alone, beside = median(chat(base, short, 16).end for _ in range(5)), []
    with ThreadPoolExecutor() as pool:
        long = pool.submit(chat, base, conversation(arguments.facts), 32)
        while not long.done():
            time.sleep(chance.uniform(0.5, 3))
            beside += [] if long.done() else [chat(base, short, 16).end]
    print(f"A chat of {long.result().prompt_tokens} tokens took {long.result().end:.0f} s. Alone: {alone:.2f} s.")
    print(
        f"Beside it, {len(beside)} times: median {median(beside) / alone:.1f}, at most {max(beside) / alone:.1f} times that"
    )


def questions(base):
    for clients, count in ((1, 20), (32, 128)):
        start = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            replies = list(pool.map(lambda messages: chat(base, messages, 64), [conversation(0) for _ in range(count)]))
        judged = sum(reply.judgement["p_correct"] is not None for reply in replies)
        print(f"{clients} at once: {judged} of {count} judged, {count / (time.perf_counter() - start):.1f} a second")


MEASURES = {"first-text": first_text, "rate": rate, "crowd": crowd, "sharing": sharing, "questions": questions}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("measure", choices=MEASURES)
parser.add_argument("detector")
parser.add_argument("--upstream")
parser.add_argument("--name", default="any", help="the model's name at the upstream")
parser.add_argument("--rounds", type=int, default=6, help="of the crowd")
parser.add_argument("--facts", type=int, default=515, help="in the long chat")
arguments, options = parser.parse_known_args()
with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
options += ["--port", str(port), *(["--upstream", arguments.upstream] if arguments.upstream else [])]
command = [sys.executable, "-m", "rivalry", "serve", arguments.detector, *options]
with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
    try:
        while server.poll() is None:
            with suppress(httpx.ConnectError):
                http.get(f"http://127.0.0.1:{port}/health")
                break
            time.sleep(0.5)
        MEASURES[arguments.measure](f"http://127.0.0.1:{port}/v1")
    finally:
        server.terminate()
