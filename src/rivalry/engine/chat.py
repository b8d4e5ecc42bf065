"""Greedy replies to conversations, through the model's own chat template."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jinja2 import TemplateError

from rivalry.engine.decoding import Walker
from rivalry.engine.model import Model
from rivalry.errors import RivalryError, first_line


@dataclass(frozen=True)
class Reply:
    text: str
    prompt_tokens: int
    tokens: int
    cut_short: bool


def replies(model: Model, requests: Sequence[tuple[Sequence[dict[str, str]], int]]) -> list[Reply | RivalryError]:
    """For each conversation and its token limit, the reply, or why it can have none. They share one tree."""
    prompts: list[list[int] | RivalryError] = []
    for messages, _ in requests:
        try:
            prompts.append(_prompt(model, messages))
        except RivalryError as error:
            prompts.append(error)
    context = model.network.context_length
    rooms = [
        0 if isinstance(p, RivalryError) else int(min(limit, context - len(p)))
        for p, (_, limit) in zip(prompts, requests, strict=True)
    ]
    usable = {row: prompt for row, prompt in enumerate(prompts) if isinstance(prompt, list)}
    runner = model.runner(max((len(prompt) + rooms[row] for row, prompt in usable.items()), default=0))
    walkers = {
        row: Walker(runner.tree.insert(prompt), partial(_has_said, rooms[row])) for row, prompt in usable.items()
    }
    model.walk(runner, list(walkers.values()))
    return [
        prompt
        if isinstance(prompt, RivalryError)
        else Reply(model.reader.decode(said := walkers[row].tokens), len(prompt), len(said), len(said) >= rooms[row])
        for row, prompt in enumerate(prompts)
    ]


def _has_said(count: int, walker: Walker) -> bool:
    return len(walker.tokens) >= count


def _prompt(model: Model, messages: Sequence[dict[str, str]]) -> list[int]:
    tokenizer = model.tokenizer
    if tokenizer.chat_template:
        try:
            text = tokenizer.apply_chat_template(list(messages), add_generation_prompt=True, tokenize=False)
        except TemplateError as error:
            raise RivalryError(f"The model's chat template refuses this conversation: {first_line(error)}") from error
    else:
        text = "".join(f"{message['role']}: {message['content']}\n" for message in messages) + "assistant:"
    # A template writes its own BOS token, which the tokenizer would add again.
    prompt = tokenizer(text, add_special_tokens=not tokenizer.chat_template, verbose=False)["input_ids"]
    if len(prompt) >= (context := model.network.context_length):
        raise RivalryError(f"The conversation has {len(prompt)} tokens, and the model takes {context}.")
    return prompt
