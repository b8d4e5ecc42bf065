"""A model's own chat template: as a prompt for questions, and for greedy replies to conversations."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

from jinja2 import TemplateError

from rivalry.answering.model import Model
from rivalry.engine.checkpoint import Checkpoint
from rivalry.engine.decoding import Walker
from rivalry.engine.loading import load_tokenizer
from rivalry.engine.runners import Runner
from rivalry.engine.scheduling import Plan, Prompts
from rivalry.errors import RivalryError, first_line

_STAND_IN = "\u2603"
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_TEMPLATE_DATE = date(2025, 1, 1)


@dataclass(frozen=True)
class Reply:
    text: str
    prompt_tokens: int
    tokens: int
    cut_short: bool


def replies(model: Model, requests: Sequence[tuple[Sequence[dict[str, str]], int]]) -> list[Reply | RivalryError]:
    """For each conversation and its token limit, the reply, or why it can have none."""
    results: dict[int, Reply | RivalryError] = {}
    prompts: dict[int, list[int]] = {}
    for row, (messages, _) in enumerate(requests):
        try:
            prompts[row] = _prompt(model, messages)
        except RivalryError as error:
            results[row] = error
    rooms = [int(min(requests[row][1], model.network.context_length - len(own))) for row, own in prompts.items()]

    def reply(runner: Runner, own: Prompts) -> Iterable[Reply]:
        walkers = {n: Walker(runner.tree.insert(prompt), partial(_has_said, rooms[n])) for n, prompt in own.items()}
        model.walk(runner, list(walkers.values()), tokens_only=True)
        for n, walker in walkers.items():
            yield Reply(model.reader.decode(walker.tokens), len(own[n]), len(walker.tokens), walker.finished(walker))

    said = model.for_each(list(prompts.values()), Plan(1, max(rooms, default=0)), reply)
    results.update(zip(prompts, said, strict=True))
    return [results[row] for row in range(len(requests))]


def _has_said(count: int, walker: Walker) -> bool:
    return len(walker.tokens) >= count


def chat_prompt(checkpoint: Checkpoint, turn: str) -> str:
    """An ordinary prompt that spells out the chat template around one user turn."""
    tokenizer = load_tokenizer(checkpoint)
    if not tokenizer.chat_template:
        raise RivalryError(f"{checkpoint.name} has no chat template. Leave out --chat.")
    # A template may write today's date, and a study must resume tomorrow. Thinking would leave no room to answer.
    template = _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template())
    text = _render(tokenizer, [{"role": "user", "content": _STAND_IN}], chat_template=template, enable_thinking=False)
    if text.count(_STAND_IN) != 1:
        raise RivalryError(f"The chat template of {checkpoint.name} does not write the user's turn once.")
    if tokenizer("")["input_ids"][:1] == [tokenizer.bos_token_id]:  # the tokenizer would add a second one
        text = text.removeprefix(tokenizer.bos_token)
    return text.replace("{", "{{").replace("}", "}}").replace(_STAND_IN, turn)


def _render(tokenizer: Any, messages: Sequence[dict[str, str]], **options: Any) -> str:
    try:
        return tokenizer.apply_chat_template(list(messages), add_generation_prompt=True, tokenize=False, **options)
    except TemplateError as error:
        raise RivalryError(f"The model's chat template refuses this conversation: {first_line(error)}") from error


def _prompt(model: Model, messages: Sequence[dict[str, str]]) -> list[int]:
    tokenizer = model.tokenizer
    if tokenizer.chat_template:
        text = _render(tokenizer, messages)
    else:
        text = "".join(f"{message['role']}: {message['content']}\n" for message in messages) + "assistant:"
    # A template writes its own BOS token, which the tokenizer would add again.
    prompt = tokenizer(text, add_special_tokens=not tokenizer.chat_template, verbose=False)["input_ids"]
    if len(prompt) >= (context := model.network.context_length):
        raise RivalryError(f"The conversation has {len(prompt)} tokens, and the model takes {context}.")
    return prompt
