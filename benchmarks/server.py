"""The server's throughput with one client and with 32, through the official OpenAI client.

python benchmarks/server.py DETECTOR
"""

import argparse
import random
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import openai

from rivalry.questions.sources import load_questions

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("detector")
detector = parser.parse_args().detector
questions = random.Random(0).sample([question.text for question in load_questions("facts").questions], 340)
with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", max_retries=0)


def ask(question):
    chunks = list(
        client.chat.completions.create(model="any", messages=[{"role": "user", "content": question}], stream=True)
    )
    return chunks[-1].rivalry["question"] == question and 0 <= chunks[-1].rivalry["p_correct"] <= 1


def throughput(some, clients):
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        served = sum(pool.map(ask, some))
    rate = served / (time.perf_counter() - start)
    print(f"{clients} at once: {served} of {len(some)} served, {rate:.1f} a second")
    return rate


command = [sys.executable, "-m", "rivalry", "serve", detector, "--port", str(port)]
with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
    try:
        for _ in range(120):
            try:
                ask(questions[0])
                break
            except openai.APIConnectionError:
                time.sleep(1)
        alone = throughput(questions[:20], 1)
        print(f"{throughput(questions[20:], 32) / alone:.1f} times the throughput")
    finally:
        server.terminate()
