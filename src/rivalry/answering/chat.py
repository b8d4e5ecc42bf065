"""A model's own chat template: as a prompt for questions, and for replies to conversations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Literal

from rivalry.answering.model import Model
from rivalry.answering.texts import CLOSES_A_THOUGHT, ENDS_IN_A_THOUGHT, OPENS_A_THOUGHT
from rivalry.engine.checkpoint import Checkpoint
from rivalry.engine.loading import load_tokenizer
from rivalry.engine.records import Conversation, Generation
from rivalry.engine.tokens import STAND_IN, render
from rivalry.errors import RivalryError
from rivalry.questions.conversations import Turn

_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_MAY_OPEN_A_THOUGHT = re.compile(r"\s*(?:[<\[][\w|]{0,20})?")
_TAG_TOKENS = 32
_TEMPLATE_DATE = date(2025, 1, 1)


@dataclass(frozen=True)
class Reply:
    text: str
    prompt_tokens: int
    tokens: int
    ending: Literal["stop", "length"] | None
    """None while it is being written."""


def reply_so_far(model: Model, said: Generation, stop: Sequence[str] = (), one_line: bool = False) -> Reply:
    """The text that no later token can take back, cut before any of `stop`. A short answer is `one_line`."""
    text = model.rules.line(said.token_ids) if one_line else _after_any_thought(model, said)
    sizes = len(said.prompt_ids), len(said.token_ids)
    if starts := [text.index(each) for each in stop if each in text]:
        return Reply(text[: min(starts)], *sizes, "stop")
    if said.finish_reason:
        is_cut = said.finish_reason == "length" or (one_line and _ran_on(said))
        return Reply(text, *sizes, "length" if is_cut else "stop")
    text = "" if _MAY_OPEN_A_THOUGHT.fullmatch(text) else text.rstrip("\ufffd")  # a character may take several tokens
    begun = [size for each in stop for size in range(1, min(len(each), len(text) + 1)) if text.endswith(each[:size])]
    return Reply(text[: len(text) - max(begun, default=0)], *sizes, None)


def _ran_on(said: Generation) -> bool:
    return said.finish_reason == "stop" and "\n" not in said.text


def chat_tokens(model: Model, turns: Sequence[Turn]) -> list[int]:
    """A conversation's prompt, in the roles that the model's template has. A tool's result is the user's turn."""
    roles = {"tool": "user"}
    if any(turn.role == "system" for turn in turns) and not _writes_system_turns(model, turns):
        roles["system"] = "user"
    return model.encode([_alternating([Turn(roles.get(role, role), text) for role, text in turns])])[0]


def _writes_system_turns(model: Model, turns: Sequence[Turn]) -> bool:
    """Some templates refuse the role, or refuse it after the first turn, and some drop it in silence."""
    probe = [Turn("user" if role == "tool" else role, STAND_IN if role == "system" else "x") for role, _ in turns]
    try:
        return render(model.tokenizer, _alternating(probe)).count(STAND_IN) >= [t.role for t in turns].count("system")
    except RivalryError:
        return False


def _alternating(turns: Sequence[Turn]) -> Conversation:
    runs = groupby(turns, lambda turn: turn.role)
    return [{"role": role, "content": "\n\n".join(turn.text for turn in run)} for role, run in runs]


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
