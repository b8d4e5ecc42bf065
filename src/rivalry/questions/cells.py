"""What one cell holds: a text, or a list or an object in any of the forms that programs print."""

import ast
import base64
import datetime
import json
import math
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ITEM = rf"{_QUOTED}|-?[\d.]++"
_PRINTED_LIST = re.compile(rf"\[(?:[\s,]*+(?:{_ITEM}))*+[\s,]*+\]")  # Python's commas, or NumPy's spaces
_NUMPY_MARKS = re.compile(rf"({_QUOTED})|\barray(?=\()|,\s*dtype=\w+|(?<=\}})(\s+)(?=\{{)")
_DECIMAL = re.compile(r"-?\d{1,99}(?:[.,]0{1,2}|\.0{4,}|(?:[.,]\d+)?[eE]\+0\d)")
HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")
_LONGEST_INTEGER = 640  # Python may refuse to convert more digits


class Number(str):
    """A JSON number as it was written, so that the answer 3.10 is not 3.1."""

    __slots__ = ()


JSON = json.JSONDecoder(parse_int=Number, parse_float=Number)


class ClassLabel(int):
    """A number that stands for a name, as `datasets` stores classes."""

    name: str

    def __new__(cls, number: int, name: str = "") -> "ClassLabel":
        label = super().__new__(cls, number)
        label.name = name
        return label


def json_value(value: Any) -> Any:
    """A cell as standard JSON can hold it. Dates, decimals and the like become text."""
    if isinstance(value, Number) and len(value) <= _LONGEST_INTEGER:
        value = int(value) if value.lstrip("-").isdigit() else float(value)
    if isinstance(value, str):
        return str(value) if value.isascii() else value.encode(errors="replace").decode()  # half of a character
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {json_value(str(name)): json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(json_value, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, ClassLabel):
        return int(value)
    return value if value is None or isinstance(value, int) else cell_text(value)


def cell_text(value: Any) -> str:
    """The cell as a person would read it. A missing value is empty."""
    if not isinstance(value, str):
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
    """The cell's text, with single spaces."""
    return " ".join(cell_text(value).split())


def label_text(value: Any) -> str:
    """The cell's text where it is an answer or a label: a class is its name, and the number 12.0 is 12."""
    if isinstance(value, ClassLabel):
        return value.name
    return without_zero_decimals(value) if isinstance(value, Number) else one_line(value)


def without_zero_decimals(text: str) -> str:
    """12 for 12.0 or 1.2E+01, and any other text as it is. 1,000 and 1.000 may be a thousand."""
    if text[:1].isalpha() or not _DECIMAL.fullmatch(text):
        return str(text)
    number = Decimal(text.replace(",", "."))
    return str(int(number)) if number == int(number) else str(text)


def structured(cell: Any) -> Any:
    """The list or object that a cell holds or spells out, as JSON, Python or NumPy print it. Else the cell itself."""
    if not isinstance(cell, str):
        return cell.tolist() if hasattr(cell, "tolist") else list(cell) if isinstance(cell, tuple) else cell
    text = cell.strip()
    if not text.startswith(("[", "{")):
        return cell
    with suppress(ValueError, RecursionError):
        return JSON.decode(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if _PRINTED_LIST.fullmatch(text):
            return [ast.literal_eval(item) if item[0] in "'\"" else item for item in re.findall(_ITEM, text)]
        if re.match(r"""[\[{\s]+['"\d]""", text):
            printed = ast.literal_eval(_NUMPY_MARKS.sub(lambda mark: mark[1] or ("," if mark[2] else ""), text))
            if isinstance(printed, dict | list):
                return printed
    return cell
