"""A greedy reply to a conversation, through the model's own chat template."""

from collections.abc import Sequence
from dataclasses import dataclass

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


def reply(model: Model, messages: Sequence[dict[str, str]], max_tokens: int) -> Reply:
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
    room = min(max_tokens, model.network.context_length - len(prompt))
    if room < 1:
        raise RivalryError(
            f"The conversation has {len(prompt)} tokens, and the model takes {model.network.context_length}."
        )
    runner = model.runner(len(prompt) + int(room))
    walker = Walker(runner.tree.insert(prompt), lambda walker: len(walker.tokens) >= room)
    model.walk(runner, [walker])
    return Reply(model.reader.decode(walker.tokens), len(prompt), len(walker.tokens), len(walker.tokens) >= room)
