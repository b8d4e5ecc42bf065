"""A model's own chat template: as a prompt for questions, and for greedy replies to conversations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from rivalry.answering.model import Model
from rivalry.answering.texts import CLOSES_A_THOUGHT, ENDS_IN_A_THOUGHT, OPENS_A_THOUGHT
from rivalry.engine.checkpoint import Checkpoint
from rivalry.engine.loading import load_tokenizer
from rivalry.engine.records import Conversation, Generation, Request
from rivalry.engine.tokens import STAND_IN, render
from rivalry.errors import RivalryError

_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_TAG_TOKENS = 32
_TEMPLATE_DATE = date(2025, 1, 1)


@dataclass(frozen=True)
class Reply:
    text: str
    prompt_tokens: int
    tokens: int
    cut_short: bool


def replies(model: Model, requests: Sequence[tuple[Conversation, int]]) -> list[Reply | RivalryError]:
    """For each conversation and its token limit, the reply, or why it can have none."""
    results: dict[int, Reply | RivalryError] = {}
    accepted: dict[int, Request] = {}
    for row, (conversation, limit) in enumerate(requests):
        try:
            accepted[row] = Request(model.encode([conversation])[0], max_tokens=limit)
        except RivalryError as error:
            results[row] = error
    for row, said in zip(accepted, model.generate(accepted.values(), log_probs=False), strict=True):
        results[row] = Reply(
            _after_any_thought(model, said), len(said.prompt_ids), len(said.token_ids), said.finish_reason == "length"
        )
    return [results[row] for row in range(len(requests))]


def _after_any_thought(model: Model, said: Generation) -> str:
    """Some templates open a thought even with thinking off. One that never closes leaves no reply."""
    written = model.decode([token for token in said.token_ids if token not in model.end_tokens], special=True)
    if not (ends_in_a_thought(model, said.prompt_ids) or OPENS_A_THOUGHT.match(written)):
        return said.text
    return "".join(CLOSES_A_THOUGHT.split(written, maxsplit=1)[1:]).lstrip()


def ends_in_a_thought(model: Model, prompt: Sequence[int]) -> bool:
    """Whether what follows is thinking, and no answer."""
    return bool(ENDS_IN_A_THOUGHT.search(model.decode(prompt[-_TAG_TOKENS:], special=True)))


def chat_prompt(checkpoint: Checkpoint, turn: str) -> str:
    """An ordinary prompt that spells out the chat template around one user turn."""
    tokenizer = load_tokenizer(checkpoint)
    if not tokenizer.chat_template:
        raise RivalryError(f"{checkpoint.name} has no chat template. Leave out --chat.")
    # A template may write today's date, and a study must resume tomorrow.
    template = _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template())
    text = render(tokenizer, [{"role": "user", "content": STAND_IN}], chat_template=template)
    if text.count(STAND_IN) != 1:
        raise RivalryError(f"The chat template of {checkpoint.name} does not write the user's turn once.")
    if ENDS_IN_A_THOUGHT.search(text):
        raise RivalryError(
            f"The chat template of {checkpoint.name} always opens a thought, and thinking leaves no room for a short "
            "answer. Leave out --chat, or write the turn out in --prompt, with the thought closed."
        )
    if tokenizer("")["input_ids"][:1] == [tokenizer.bos_token_id]:  # the tokenizer would add a second one
        text = text.removeprefix(tokenizer.bos_token)
    return text.replace("{", "{{").replace("}", "}}").replace(STAND_IN, turn)
