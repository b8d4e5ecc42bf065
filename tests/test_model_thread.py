"""How the model's time is shared."""

import asyncio
import threading

import numpy as np
import pytest

from rivalry import Model
from rivalry.server.model_thread import Job, ModelThread, in_one_step
from rivalry.server.refusals import Refusal


async def result(thread, work, item, size=1, kept=0):
    with thread.doing({(job := Job(item, size, kept)): work}):
        return await job.receive()


def test_waiting_jobs_share_a_call_and_a_fault_spares_the_others():
    thread, calls, has_begun, may_end = ModelThread(max_waiting=3), [], threading.Event(), threading.Event()

    @in_one_step
    def work(items):
        calls.append(items)
        has_begun.set()
        may_end.wait()
        return [1 / item for item in items]

    async def requests():
        first = asyncio.create_task(result(thread, work, 1))
        await asyncio.to_thread(has_begun.wait)
        others = asyncio.gather(*(result(thread, work, item) for item in (2, 0, 4, 8)), return_exceptions=True)
        await asyncio.sleep(0)
        may_end.set()
        return [await first, *await others]

    one, half, fault, quarter, refused = asyncio.run(requests())
    assert (one, half, quarter) == (1, 0.5, 0.25) and calls[:2] == [[1], [2, 0, 4]]
    assert isinstance(fault, ZeroDivisionError) and isinstance(refused, Refusal) and refused.status == 503


@pytest.mark.parametrize("leaves", [False, True])
def test_a_short_text_is_served_between_the_passes_of_a_long_one(llama, monkeypatch, leaves):
    model, thread, long, short = Model(llama), ModelThread(8), list(range(2, 252)), [5, 6, 7]
    expected = [each.log_probs for each in model.read([long, short])]
    passes, forward, has_begun, may_go_on = [], model.network.forward, threading.Event(), threading.Event()

    def watched(tokens, *arguments, **options):
        if "last_block" in options:  # a pass through the blocks, and not the head's
            passes.append(tokens.numel())
        has_begun.set()
        may_go_on.wait()
        return forward(tokens, *arguments, **options)

    monkeypatch.setattr(model.network, "forward", watched)
    read = in_one_step(lambda texts: [each.log_probs for each in model.read(texts)])

    async def both():
        slow = asyncio.create_task(result(thread, read, long, len(long)))
        await asyncio.to_thread(has_begun.wait)
        quick = asyncio.create_task(result(thread, read, short, len(short)))
        if leaves:
            slow.cancel()
        await asyncio.sleep(0)
        may_go_on.set()
        return await asyncio.gather(slow, quick, return_exceptions=True)

    found = asyncio.run(both())
    assert passes == ([125, 3] if leaves else [125, 3, 125]) and thread.waiting == 0
    for got, wanted in list(zip(found, expected, strict=True))[leaves:]:
        np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_long_replies_wait_for_room_and_short_ones_do_not():
    thread, running, seen = ModelThread(16), set(), []

    def work(jobs):
        running.update(job.item for job in jobs)
        for _ in range(20):
            seen.append(set(running))
            yield
        for job in jobs:
            running.remove(job.item)
            job.send(job.item)

    async def requests():
        long = [result(thread, work, f"long {n}", 12_000, 12_000) for n in range(5)]
        return await asyncio.gather(*long, result(thread, work, "short", 10, 100))

    assert len(asyncio.run(requests())) == 6 and max(len(each - {"short"}) for each in seen) == 2
    assert "long 4" not in next(each for each in seen if "short" in each)
