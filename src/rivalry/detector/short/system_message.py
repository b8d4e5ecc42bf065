"""A prompt that opens with the user's system message, as the model's chat template writes it."""

from copy import copy
from dataclasses import replace

from rivalry.answering.chat import chat_prompt
from rivalry.engine.checkpoint import Checkpoint, Loaded
from rivalry.engine.loading import load_tokenizer
from rivalry.errors import RivalryError
from rivalry.questions.prompts import CHAT_PROMPT, DEFAULT_PROMPT

_STAND_IN = "\u2602"
_OPENS_WITH_IT = f"{{% set messages = [{{'role': 'system', 'content': '{_STAND_IN}'}}] + messages %}}"


def prompt_with_system(checkpoint: Checkpoint, system: str, prompt: str) -> str:
    """`prompt` is the user's turn, as with --chat. Braces in `system` are plain text."""
    tokenizer = copy(load_tokenizer(checkpoint))
    if not tokenizer.chat_template:
        raise RivalryError(f"{checkpoint.name} has no chat template, so write the system message into --prompt.")
    tokenizer.chat_template = _OPENS_WITH_IT + tokenizer.get_chat_template()
    turn = CHAT_PROMPT if prompt == DEFAULT_PROMPT else prompt
    text = chat_prompt(replace(checkpoint, loaded=Loaded(None, tokenizer)), turn)
    if _STAND_IN not in text:
        raise RivalryError(f"The chat template of {checkpoint.name} leaves out a system message. Put it in --prompt.")
    return text.replace(_STAND_IN, system.replace("{", "{{").replace("}", "}}"), 1)
