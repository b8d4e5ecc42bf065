"""A reply's judgement, in time or not at all."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any, Literal

from rivalry.detector.detector import Detector
from rivalry.detector.judgement import Judgement
from rivalry.questions.conversations import Messages
from rivalry.server.model_thread import Job, ModelThread, in_one_step
from rivalry.server.refusals import Refusal

Decision = Literal["passed", "doubted", "unjudged"]
Cause = Literal["unsuited", "no text", "behind", "failed"]


@dataclass(frozen=True)
class Verdict:
    judgement: Judgement
    cause: Cause = "unsuited"
    """Why it is unjudged, if it is. A judgement's reason may quote a user, so logs and metrics give this."""

    @property
    def decision(self) -> Decision:
        if self.judgement.p_correct is None:
            return "unjudged"
        return "doubted" if self.judgement.abstain else "passed"

    def as_dict(self) -> dict[str, Any]:
        return self.judgement.as_dict() | {"decision": self.decision}


def rough_tokens(value: object) -> int:
    """Enough to tell long from short, with no tokenizer."""
    return len(json.dumps(value)) // 4


class Judge:
    def __init__(self, detector: Detector, thread: ModelThread, timeout: float) -> None:
        self._detector, self._thread, self._timeout = detector, thread, timeout
        self._work = in_one_step(self._judge)

    async def __call__(self, messages: object, reply: str) -> Verdict:
        """It never raises, since the reply must arrive whatever happens here."""
        if not reply.strip():
            return self.unjudged("no text", "The reply has no text to judge. Tool calls are not judged.", reply)
        if not isinstance(messages, list):
            return self.unjudged("unsuited", "The request has no list of messages.", reply)
        job: Job[tuple[Messages, str], Judgement] = Job((messages, reply), rough_tokens([messages, reply]))
        behind = f"The judge has fallen behind, and could not judge this reply within {self._timeout:g} seconds."
        # Under overload every job would otherwise start just before its time ran out, and none would finish.
        if self._thread.expected_seconds(job) > self._timeout:
            return self.unjudged("behind", behind, reply)
        try:
            with self._thread.doing({job: self._work}):
                return Verdict(await asyncio.wait_for(job.receive(), self._timeout))
        except TimeoutError:
            return self.unjudged("behind", behind, reply)
        except Refusal:
            return self.unjudged("behind", "The judge has fallen behind, and its queue is full.", reply)
        except Exception as error:
            return self.unjudged("failed", f"Judging failed, with {type(error).__name__}.", reply)

    def unjudged(self, cause: Cause, reason: str, reply: str) -> Verdict:
        return Verdict(self._detector.unjudged(reason, answer=reply), cause)

    def _judge(self, items: list[tuple[Messages, str]]) -> list[Judgement]:
        return self._detector.judge([messages for messages, _ in items], [reply for _, reply in items])
