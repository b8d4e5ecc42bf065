"""Prompt templates: text with {question}, and any other column of the question file, in braces."""

from collections.abc import Mapping, Sequence
from string import Formatter

from rivalry.errors import RivalryError

Questions = Sequence[str | Mapping[str, str]]
"""Each is a question's text, or the columns that the prompt names."""

PAPER_PROMPT = "Q: {question}\nA:"

# Small instruction-tuned models answer a bare question with chat boilerplate. Examples show them the form.
DEFAULT_PROMPT = (
    "Q: Who painted The Starry Night?\nA: Vincent van Gogh\n"
    "Q: Which planet is closest to the Sun?\nA: Mercury\n"
    "Q: In which city is the Brandenburg Gate?\nA: Berlin\n" + PAPER_PROMPT
)

CHAT_PROMPT = "{question}\nGive only the answer, in a few words and not as a sentence."

_LITERAL_BRACES = 'Write literal braces twice, as in {{"answer": 1}}.'


class Prompt:
    def __init__(self, template: str) -> None:
        try:
            parts = list(Formatter().parse(template))
        except ValueError as error:
            raise RivalryError(f"The prompt has a stray brace ({error}). {_LITERAL_BRACES}") from error
        for _, name, after_colon, _ in parts:
            if name is not None and (after_colon or not name or name.strip()[:1] in "\"'"):
                shown = f"{name}:{after_colon}" if after_colon else name
                raise RivalryError(f"The prompt has {{{shown}}}, which names no column. {_LITERAL_BRACES}")
        self._parts = [(text, name) for text, name, _, _ in parts]
        self.template = template
        self.columns = list(dict.fromkeys(name for _, name in self._parts if name is not None))
        self.other_columns = [name for name in self.columns if name != "question"]
        if "question" not in self.columns:
            raise RivalryError("The prompt must contain {question}.")

    def render(self, question: str | Mapping[str, str]) -> str:
        values = {"question": question} if isinstance(question, str) else question
        if missing := [name for name in self.columns if name not in values]:
            raise RivalryError(f"The prompt uses {{{missing[0]}}}, and the question has no such column.")
        return "".join(text + ("" if name is None else str(values[name])) for text, name in self._parts)
