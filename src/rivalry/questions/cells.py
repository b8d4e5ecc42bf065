"""What one cell holds: a text, or a list of answers in any of the usual forms."""

import ast
import base64
import datetime
import json
import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ITEM = rf"{_QUOTED}|-?[\d.]++"
_PRINTED_LIST = re.compile(rf"\[(?:[\s,]*+(?:{_ITEM}))*+[\s,]*+\]")  # Python's commas, or NumPy's spaces
_ANSWER_FIELDS = ("text", "value", "aliases")  # SQuAD's, and TriviaQA's
_WITHHELD = "<unk>"  # TriviaQA's test answers


class Number(str):
    """A JSON number as it was written, so that the answer 3.10 is not 3.1."""


def json_value(value: Any) -> Any:
    """A cell as standard JSON can hold it. Dates, decimals and the like become text."""
    if isinstance(value, Number):
        value = float(value) if re.search("[.eE]", value) else int(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {json_value(str(name)): json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(json_value, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()  # half of a character
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if value is None or isinstance(value, int) else cell_text(value)


def cell_text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # spreadsheets keep 1984 as 1984.0
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, list):
        return "\n".join(map(cell_text, value))
    return unicodedata.normalize("NFC", str(value)).replace("\r\n", "\n").strip()


def one_line(value: Any) -> str:
    return " ".join(cell_text(value).split())


def cell_answers(value: Any, plural: bool = False) -> list[str]:
    """In a column with a `plural` name, semicolons part the answers too, as in TruthfulQA."""
    if isinstance(value, str):
        value = _parse(value.strip(), "[|;]" if plural else "[|]")
    return _flatten(value)


def _parse(text: str, separators: str) -> Any:
    if text.startswith(("[", "{")):
        try:
            return json.loads(text, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            if _PRINTED_LIST.fullmatch(text):
                return [ast.literal_eval(item) if item[0] in "'\"" else item for item in re.findall(_ITEM, text)]
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):  # a dictionary, as pandas prints one
                if isinstance(printed := ast.literal_eval(text), dict):
                    return printed
            if re.match(r"""[\[{]\s*['"]""", text):
                raise ValueError(f"{text[:60]!r} starts like a list of answers, but is not a valid one") from None
    return re.split(separators, text)


def _flatten(value: Any) -> list[str]:
    if isinstance(value, dict):
        fields = [item for name, item in value.items() if str(name).lower() in _ANSWER_FIELDS]
        if not fields:
            raise ValueError(f"the answer has none of the fields {', '.join(_ANSWER_FIELDS)}")
        value = [item for item in fields if not (isinstance(item, str) and item == _WITHHELD)]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [answer for item in value for answer in _flatten(item)]
    return [text] if (text := one_line(value)) else []
