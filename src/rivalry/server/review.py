"""Puts the judgement into a reply, whole or streamed, and acts on it as the owner has chosen.

Clients such as LangChain drop keys that they don't know. So the decision is also in `system_fingerprint`, which they
keep and nothing acts on. `finish_reason` changes only for a withheld reply, since clients do act on that.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace

from rivalry.server.events import DONE, Event, Json, event
from rivalry.server.exchanges import Exchange
from rivalry.server.judging import Verdict
from rivalry.server.refusals import Refusal, error_body
from rivalry.settings.server import Action, ServerOptions

_ENVELOPE = ("id", "object", "created", "model", "system_fingerprint")
_CONSTRAINTS = ("json_schema", "grammar", "structured_outputs", "guided_")  # llama.cpp's and vLLM's own fields
_QUIET_SECONDS = 5
_WITHHELD = {
    "doubted": "This reply was withheld, because it may be wrong.",
    "unjudged": "This reply was withheld, because it could not be checked.",
}


@dataclass(frozen=True)
class _Outcome:
    verdict: Verdict
    action: Action

    @property
    def is_withheld(self) -> bool:
        return self.action == "withhold"

    @property
    def label(self) -> str:
        return f"{self.verdict.decision}{'-withheld' * self.is_withheld}"

    @property
    def note(self) -> str:
        if self.action != "note":
            return ""
        if self.verdict.decision == "unjudged":
            return "\n\n[This reply could not be checked.]"
        doubted = "; ".join(f'"{" ".join(span.text.split())}"' for span in self.verdict.judgement.spans[:3])
        return f"\n\n[This reply may be wrong.{f' Check: {doubted}' if doubted else ''}]"

    def as_dict(self) -> Json:
        verdict = self.verdict
        if self.is_withheld:
            # A detector's reason may quote the reply, or the answer that it was cut from.
            reason = verdict.judgement.reason if verdict.cause in ("behind", "failed") else _WITHHELD[verdict.decision]
            verdict = replace(verdict, judgement=replace(verdict.judgement, answer="", spans=[], reason=reason))
        return verdict.as_dict() | {"withheld": self.is_withheld}

    def in_place_of_text(self, index: int, key: str) -> Json:
        """A new choice, since log probabilities and fields that we don't know may spell the text too."""
        message = {"role": "assistant", "content": _WITHHELD[self.verdict.decision]}
        return {"index": index, key: message, "finish_reason": "content_filter"}


class Review:
    """Of one request's reply. `judge` takes the text of one of its choices."""

    def __init__(
        self, request: Json, judge: Callable[[str], Awaitable[Verdict]], options: ServerOptions, exchange: Exchange
    ) -> None:
        self._judge, self._options, self._exchange = judge, options, exchange
        is_constrained = any(value is not None and name.startswith(_CONSTRAINTS) for name, value in request.items())
        self._is_prose = request.get("response_format") in (None, {"type": "text"}) and not is_constrained
        self._count = count if isinstance(count := request.get("n"), int) else 1
        self.holds_back = "withhold" in (options.doubted, options.unjudged)

    async def whole(self, body: Json) -> tuple[Json, str]:
        """The body to send, and its decision."""
        choices = choices_of(body)
        outcomes = await self._outcomes([_text(choice.get("message")) for choice in choices])
        for place, (choice, outcome) in enumerate(zip(choices, outcomes, strict=True)):
            if outcome.is_withheld:
                choices[place] = outcome.in_place_of_text(choice.get("index", place), "message")
            elif outcome.note:
                choice["message"]["content"] = _text(choice["message"]) + outcome.note
            if len(choices) > 1:
                choices[place]["rivalry"] = outcome.as_dict()
        kept = _only(body, *_ENVELOPE, "usage") if any(each.is_withheld for each in outcomes) else body
        marks = {"system_fingerprint": _fingerprint(body, outcomes), "rivalry": outcomes[0].as_dict()}
        return kept | {"choices": choices} | marks, ",".join(each.label for each in outcomes)

    async def stream(self, events: AsyncIterator[Event]) -> AsyncIterator[bytes]:
        """Text passes at once, unless it may be withheld. The end of the stream waits for the judgement."""
        seen, held, spoke = _Streamed(), list[Event](), time.monotonic()
        try:
            async for each in events:
                if each.data and each.data.get("error"):
                    self._exchange.error = "The upstream reported an error midway."
                    may_quote = self.holds_back and (seen.indices or choices_of(each.data))
                    yield event(error_body(502, self._exchange.error)).raw if may_quote else each.raw
                    return
                passing = seen.add(each)
                if seen.is_done:
                    break
                if not self.holds_back and passing:
                    if seen.texts:
                        self._exchange.note_text()
                    yield passing.raw
                elif passing:
                    held.append(passing)
                    if time.monotonic() - spoke > _QUIET_SECONDS:  # a silent connection may be closed on the way
                        spoke = time.monotonic()
                        yield b": held until judged\n\n"
            if not seen.is_whole:
                raise Refusal(502, "The upstream's stream ended before the reply did.")
        except Refusal as refusal:
            if not seen.is_whole or len(seen.indices) < self._count:  # choices may come one after another
                self._exchange.error = str(refusal)
                yield event(error_body(refusal.status, str(refusal))).raw
                return
        indices = sorted(seen.indices)
        outcomes = dict(zip(indices, await self._outcomes(["".join(seen.texts[i]) for i in indices]), strict=True))
        self._exchange.note_text()
        yield b"".join([*_released(held, outcomes), *(event(each).raw for each in seen.ending(outcomes)), DONE])

    async def _outcomes(self, texts: list[str]) -> list[_Outcome]:
        start = time.perf_counter()
        outcomes = [_Outcome(each, self._action(each)) for each in await asyncio.gather(*map(self._judge, texts))]
        self._exchange.judging_seconds = time.perf_counter() - start
        self._exchange.verdicts += [each.verdict for each in outcomes]
        self._exchange.error = next((o.verdict.judgement.reason for o in outcomes if o.verdict.cause == "failed"), None)
        self._exchange.withheld = sum(each.is_withheld for each in outcomes)
        return outcomes

    def _action(self, verdict: Verdict) -> Action:
        if verdict.decision == "passed" or verdict.cause == "no text":  # to withhold tool calls would stop any agent
            return "flag"
        action = self._options.doubted if verdict.decision == "doubted" else self._options.unjudged
        return "flag" if action == "note" and not self._is_prose else action


class _Streamed:
    """What a stream has said so far, and its closing chunks."""

    def __init__(self) -> None:
        self.indices: set[int] = set()
        self.texts: dict[int, list[str]] = defaultdict(list)
        self.is_done = False
        self._envelope: Json = {}
        self._finishes: dict[int, Json] = {}
        self._trailing: list[Json] = []

    @property
    def is_whole(self) -> bool:
        return bool(self.indices) and (self.is_done or self.indices == self._finishes.keys())

    def add(self, each: Event) -> Event | None:
        """The part of the event that need not wait for the judgement."""
        self.is_done = each.is_done
        if (chunk := each.data) is None:
            return each
        if not (choices := choices_of(chunk)):
            self._trailing += [chunk] * self.is_whole
            return None if self.is_whole else each
        if (
            self.is_whole
            and chunk.get("usage")
            and not any(c.get("finish_reason") or _says_something(c) for c in choices)
        ):
            self._trailing.append(chunk)  # some servers send the usage beside an empty choice
            return None
        self._envelope = _only(chunk, *_ENVELOPE)
        for choice in choices:
            self.indices.add(index := _index(choice))
            if text := _text(choice.get("delta")):
                self.texts[index].append(text)
            if choice.get("finish_reason"):
                self._finishes[index] = chunk | {"choices": [choice]}
        if not any(choice.get("finish_reason") for choice in choices):
            return each
        # vLLM sends the last token with the finish, and that token must not wait.
        going_on = [choice | {"finish_reason": None} for choice in choices if _says_something(choice)]
        return event(self._envelope | {"choices": going_on}) if going_on else None

    def ending(self, outcomes: dict[int, _Outcome]) -> list[Json]:
        chunks = []
        for index, outcome in outcomes.items():
            chunk = self._finishes.get(index, self._envelope | {"choices": [{"finish_reason": "stop"}]})
            (choice,) = chunk["choices"]
            if outcome.is_withheld:
                choice = outcome.in_place_of_text(index, "delta")
            else:
                kept = _only(choice, "finish_reason", "stop_reason") if _says_something(choice) else choice
                choice = kept | {"index": index, "delta": {"content": outcome.note} if outcome.note else {}}
            chunks.append(chunk | {"choices": [choice | ({"rivalry": outcome.as_dict()} if len(outcomes) > 1 else {})]})
        if any(each.is_withheld for each in outcomes.values()):
            chunks += [chunk | {"choices": []} for chunk in self._trailing]
            chunks = [_only(chunk, *_ENVELOPE, "usage", "choices") for chunk in chunks]
        else:
            chunks += self._trailing
        fingerprint = _fingerprint(self._envelope, list(outcomes.values()))
        chunks = [chunk | {"system_fingerprint": fingerprint} for chunk in chunks]
        chunks[-1]["rivalry"] = next(iter(outcomes.values())).as_dict()
        return chunks


def choices_of(body: Json) -> list[Json]:
    choices = body.get("choices")
    return [each for each in choices if isinstance(each, dict)] if isinstance(choices, list) else []


def _released(held: list[Event], outcomes: dict[int, _Outcome]) -> list[bytes]:
    if not any(each.is_withheld for each in outcomes.values()):
        return [each.raw for each in held]
    # The openai client's helper fails unless the choices begin in their order.
    chunks = [each.data for each in held if each.data and choices_of(each.data)]
    openings = [
        event(_only(chunk, *_ENVELOPE) | {"choices": [{"index": index, "delta": {}, "finish_reason": None}]}).raw
        for chunk in chunks[:1]
        for index in outcomes
        if len(outcomes) > 1
    ]
    return openings + [
        event(_only(chunk, *_ENVELOPE) | {"choices": choices}).raw
        for chunk in chunks
        if (choices := [choice for choice in choices_of(chunk) if not outcomes[_index(choice)].is_withheld])
    ]


def _fingerprint(body: Json, outcomes: list[_Outcome]) -> str:
    ours = "rivalry=" + ",".join(each.label for each in outcomes)
    return f"{theirs};{ours}" if (theirs := body.get("system_fingerprint")) else ours


def _index(choice: Json) -> int:
    return index if isinstance(index := choice.get("index"), int) else 0


def _says_something(choice: Json) -> bool:
    return isinstance(delta := choice.get("delta"), dict) and any(delta.values())


def _text(message: object) -> str:
    content = message.get("content") if isinstance(message, dict) else None
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def _only(body: Json, *keys: str) -> Json:
    return {key: body[key] for key in keys if key in body}
