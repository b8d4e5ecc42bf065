"""Dates by the day that they name. A pattern finds them; dateutil reads them."""

from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from dateutil import parser

_MONTHS = [[name.casefold() for name in names] for names in parser.parserinfo.MONTHS]
_MONTH = rf"\b(?:{'|'.join(name for names in _MONTHS for name in reversed(names))})\b\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?\b(?![.,:]\d{1,3}\b)"
_YEAR = r"[12]\d{3}\b"
# Leap years and long months, so that any day fits. A field that differs between the two was not in the text.
_DEFAULTS = datetime(4, 1, 1), datetime(8, 3, 2)
_ASIAN_MARKS = str.maketrans("年月년월", "////", "日일号 ")

DATE = rf"""
    {_MONTH}\ (?:(?:the\ )?{_DAY}(?:,?\ ?{_YEAR})?|(?:of\ )?{_YEAR})
    |{_MONTH},\ {_YEAR}
    |\b{_DAY}[\ -](?:of\ )?{_MONTH}(?:,?[\ -]{_YEAR})?
    |\b\d{{4}}(?P<mark>[-/.])\d\d?(?P=mark)\d\d?\b
    |\b\d\d?(?P<mark>[-/.])\d\d?(?P=mark){_YEAR}
    |(?<!\d)\d{{4}}[年년]\ ?\d\d?[月월](?:\ ?\d\d?[日일号])?
"""
"""A verbose pattern that ignores case."""


class Date(NamedTuple):
    """A date as "1989-november-9", the days that 9/11/1989 may be, and the coarser dates that it lies in."""

    value: str
    readings: tuple[str, ...]
    parts: tuple[str, ...]


@lru_cache(maxsize=4096)
def read_date(text: str) -> Date | None:
    """What a match of DATE says. None for a day that no calendar has."""
    if not text.isascii():
        text = text.translate(_ASIAN_MARKS).rstrip("/")
    try:
        fields = _fields(text, day_first=False)
        other = _fields(text, day_first=True) if text[-4:].isdigit() and text[0].isdigit() else fields
    except (ValueError, OverflowError):
        return None
    year, month, day = fields
    parts = tuple({year, month, _joined(year, month), _joined(month, day)} - {""})
    if other == fields:
        return Date(_joined(*fields), (), parts)
    return Date(f"{_joined(*fields)}?", (_joined(*fields), _joined(*other)), (year,))


def _fields(text: str, day_first: bool) -> tuple[str, str, str]:
    first, second = (parser.parse(text, default=default, dayfirst=day_first) for default in _DEFAULTS)
    year = str(first.year) if first.year == second.year else ""
    return year, _MONTHS[first.month - 1][-1], str(first.day) if first.day == second.day else ""


def _joined(*fields: str) -> str:
    return "-".join(filter(None, fields))
