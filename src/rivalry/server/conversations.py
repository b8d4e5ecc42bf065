"""Which chats a detector judges, and what the others get in place of a probability."""

from collections.abc import Sequence
from dataclasses import dataclass

from rivalry.answering.chat import Reply, replies
from rivalry.detector.detector import Detector
from rivalry.detector.judgement import Judgement
from rivalry.errors import RivalryError

_MOST_REPLY_TOKENS = 256
_NOT_ONE_TURN = "The detector judges one user turn alone, with no system message or history."
_TOO_FEW_TOKENS = "The token limit is shorter than the answer that would be judged."


@dataclass(frozen=True)
class Conversation:
    """Messages, each with a `role` and a `content`, and the longest reply that is wanted."""

    messages: list[dict[str, str]]
    max_tokens: int | None = None

    @property
    def token_limit(self) -> int:
        """The longest reply that is given."""
        return min(self.max_tokens or _MOST_REPLY_TOKENS, _MOST_REPLY_TOKENS)


Outcome = tuple[Reply, Judgement] | RivalryError


def converse(detector: Detector, conversations: Sequence[Conversation]) -> list[Outcome]:
    """A lone user turn goes through the fitted prompt, and is judged. Anything else gets a reply through the model's
    chat template, with no probability and the reason. A conversation that can have no reply gets its error."""
    questions = {
        row: each.messages[0]["content"]
        for row, each in enumerate(conversations)
        if [message["role"] for message in each.messages] == ["user"]
    }
    outcomes: dict[int, Outcome] = {}
    reasons = {}
    for row, judged in zip(questions, detector.ask(list(questions.values()), explain=False, strict=False), strict=True):
        if judged.p_correct is None:
            reasons[row] = judged.reason
        elif judged.answer_tokens > conversations[row].token_limit:
            reasons[row] = _TOO_FEW_TOKENS
        else:
            outcomes[row] = Reply(judged.answer, judged.prompt_tokens, judged.answer_tokens, judged.cut_short), judged

    others = {row: each for row, each in enumerate(conversations) if row not in outcomes}
    said = replies(detector.model, [(each.messages, each.token_limit) for each in others.values()]) if others else []
    for (row, each), reply in zip(others.items(), said, strict=True):
        if isinstance(reply, RivalryError):
            outcomes[row] = reply
        else:
            unjudged = Judgement(
                question=each.messages[-1]["content"],
                answer=reply.text,
                predicts=detector.card.predicts,
                reason=reasons.get(row, _NOT_ONE_TURN),
                prompt_tokens=reply.prompt_tokens,
                answer_tokens=reply.tokens,
                cut_short=reply.cut_short,
            )
            outcomes[row] = reply, unjudged
    return [outcomes[row] for row in range(len(conversations))]
