"""Prometheus metrics, and one line of JSON in the log for each request."""

import json
import logging
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from rivalry.server.exchanges import Exchange
from rivalry.server.judging import Verdict
from rivalry.server.model_thread import ModelThread

LOG = logging.getLogger("rivalry.server")
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)


class Monitor:
    def __init__(self, thread: ModelThread, log_text: bool) -> None:
        self._log_text = log_text
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "rivalry", registry=registry)

        def histogram(name: str, meaning: str, *labels: str, buckets: tuple[float, ...] = _SECONDS) -> Histogram:
            return Histogram(name, meaning, labels, "rivalry", registry=registry, buckets=buckets)

        self._requests = counter("requests", "Requests. Status 499 is a client that left.", "route", "status")
        self._broken = counter("errors", "Requests in which the upstream, the judge or this server broke down.")
        self._seconds = histogram("request_seconds", "From a request to the end of its reply.", "route")
        self._first_text = histogram("first_text_seconds", "From a request to the first text of its stream.")
        self._judging = histogram("judging_seconds", "From the end of a reply's text to its judgement.")
        self._decisions = counter("decisions", "Replies that were passed, doubted or unjudged.", "decision")
        self._unjudged = counter("unjudged", "Replies with no probability.", "cause")
        self._abstentions = counter("abstentions", "Replies that were doubted or unjudged.")
        self._withheld = counter("withheld", "Replies that were withheld.")
        self._unfamiliar = counter("unfamiliar", "Inputs unlike those that the detector was fitted on.")
        self._scores = histogram("p_correct", "The probabilities.", buckets=tuple(n / 10 for n in range(1, 11)))
        for decision in ("passed", "doubted", "unjudged"):  # a rate needs its series before the first event
            self._decisions.labels(decision)
        waiting = Gauge("rivalry_queue_waiting", "Texts that wait for the model.", registry=registry)
        running = Gauge("rivalry_queue_running", "Texts that the model is working on.", registry=registry)
        waiting.set_function(lambda: thread.waiting)
        running.set_function(lambda: thread.running)

    def record(self, exchange: Exchange) -> None:
        self._requests.labels(exchange.route, exchange.status).inc()
        self._seconds.labels(exchange.route).observe(exchange.seconds)
        self._broken.inc(exchange.error is not None)
        self._withheld.inc(exchange.withheld)
        if exchange.first_text_seconds is not None:
            self._first_text.observe(exchange.first_text_seconds)
        if exchange.judging_seconds is not None:
            self._judging.observe(exchange.judging_seconds)
        for verdict in exchange.verdicts:
            self._count(verdict)
        LOG.info(json.dumps(self._line(exchange)))

    def _count(self, verdict: Verdict) -> None:
        judgement = verdict.judgement
        self._decisions.labels(verdict.decision).inc()
        self._abstentions.inc(judgement.abstain)
        self._unfamiliar.inc(judgement.unfamiliar)
        if judgement.p_correct is None:
            self._unjudged.labels(verdict.cause).inc()
        else:
            self._scores.observe(judgement.p_correct)

    def _line(self, exchange: Exchange) -> dict[str, object]:
        timings = ("seconds", "first_text_seconds", "judging_seconds")
        return {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "id": exchange.id,
            "route": exchange.route,
            "status": exchange.status,
            **{name: (seconds := getattr(exchange, name)) and round(seconds, 4) for name in timings},
            "judgements": list(map(self._logged, exchange.verdicts)),
            "withheld": exchange.withheld,
            "error": exchange.error,
        }

    def _logged(self, verdict: Verdict) -> dict[str, object]:
        judgement = verdict.judgement
        texts = {"question": judgement.question, "answer": judgement.answer, "reason": judgement.reason}
        return {
            "decision": verdict.decision,
            "p_correct": judgement.p_correct,
            "cause": verdict.cause if judgement.p_correct is None else None,
            "spans": [[span.start, span.end] for span in judgement.spans],
            "unfamiliar": judgement.unfamiliar,
            "detector": judgement.detector,
            **(texts if self._log_text else {}),
        }
