"""Numbers by their value. A pattern finds them; text2num, cn2an and Babel read them."""

import warnings
from fractions import Fraction
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

import regex
from babel.numbers import NumberFormatError, get_currency_name, get_currency_symbol, parse_decimal
from babel.units import format_unit
from text_to_num import alpha2digit

PERCENT = "concentr-percent"
_LONGEST = 60
_BOUNDS = {
    ">": "more than|greater than|larger than|higher than|over|above|>",
    "<": "less than|fewer than|smaller than|lower than|under|below|<",
    "≥": "at least|no less than|no fewer than|not less than|≥|>=",
    "≤": "at most|up to|no more than|not more than|≤|<=",
    "before ": "before|prior to",
    "after ": "after",
    "≠": "≠|!=",
    "±": "±",
}
_BOUND_OF = {words: sign for sign, spellings in _BOUNDS.items() for words in spellings.split("|")}
_POWERS = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "trillion": 12}
_SCALES = {"dozen": 12} | {word: 10**power for word, power in _POWERS.items()}
_MONEY_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9}
_PARTS = {"half": 2, "halves": 2, "quarter": 4, "quarters": 4}
_UNITS = (
    "length-kilometer length-meter length-centimeter length-millimeter length-mile length-foot length-inch length-yard "
    "mass-kilogram mass-gram mass-milligram mass-pound mass-ounce volume-liter volume-milliliter volume-gallon "
    "duration-second duration-minute duration-hour duration-day duration-week duration-month duration-year "
    "speed-kilometer-per-hour speed-mile-per-hour speed-meter-per-second area-square-kilometer area-square-mile "
    "temperature-celsius temperature-fahrenheit concentr-percent digital-kilobyte digital-megabyte digital-gigabyte"
)
_AFTERNOON = frozenset(map(str, range(1, 12)))
_CURRENCIES = ("USD", "EUR", "GBP", "JPY", "INR")

NUMBER = rf"""
    (?:(?:(?<!\w)|(?=\W))(?P<bound>{"|".join(sorted(map(regex.escape, _BOUND_OF), key=len, reverse=True))})\ ?)?
    (?P<minus>(?<![\p{{Latin}}\d)%])-|(?<!\d\ )\b(?:minus|negative)\ |(?<![\w)]\ ?)\+)?
    (?:(?P<currency>\p{{Sc}}|\b(?:{"|".join(_CURRENCIES)}))\ ?(?P<minus>-)?|(?<![\p{{Latin}}\p{{Greek}}\d]))
    (?P<digits>\d{{1,3}}(?:[\ ']\d{{3}})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,:]\d+)*|(?<![\w.])\.\d+)
    (?:
        (?:\ (?P<numerator>\d{{1,3}}))?/(?P<denominator>\d+)(?![.,/]?\d)
        |[\ -](?P<parts>{"|".join(_PARTS)}|\d{{1,2}}(?:rd|th)s)\b
        |(?P<half>\ and\ a\ half)
        |(?:e|\ ?[x×*]\ ?10\^)(?P<exponent>[-+]?\d{{1,2}})\b
        |(?P<ordinal>st|nd|rd|th)\b
    )?
    (?:[\ -]?(?P<scale>{"|".join(_SCALES)})\b|(?(currency)(?P<scale>{"|".join(_MONEY_SCALES)})\b))*
"""
"""A verbose pattern that ignores case."""

# text2num would take these for numbers, or would part "2.5" from its "million".
_NOT_NUMBERS = regex.compile(
    r"(\b(?:(?:no|the|which|this|that|any|each) one\b(?![ -]hundred)|one (?:of|another)\b|oh?\b|nought\b"
    rf"|(?:hundreds|thousands|millions|billions)\b)|(?<=\d|a half)(?:[ -]?(?:{'|'.join(_SCALES)}|second)\b)+"
    r"|(?<=\bone |\bper )second\b)",
    regex.I,
)
_YEAR_IN_WORDS = regex.compile(
    r"\b(?:(?:six|seven|eigh|nine)teen|twenty)[ -](?:\w+ty(?:-\w+)?|\w+teen|ten|eleven|twelve)\b", regex.I
)
_PART_OF_A_SCALE = regex.compile(
    rf"\b(?<!\band[ -](?:a[ -])?)(?:(?:a|one|(?P<three>three))[ -])?(?P<part>{'|'.join(_PARTS)})"
    rf"(?: of)?(?:[ -]a)?[ -](?=(?:{'|'.join(_SCALES)})\b)",
    regex.I,
)
_OTHER_WORDS = {"once": "1", "twice": "2", "thrice": "3", "dozen": "12", "half": "1/2"}
_OTHER_WORD = regex.compile(
    r"\b(?:twice|thrice|once(?![ ]\w)|(?<=^|\ba )dozen|(?<=^|^a |\bis )half(?![ -]\w))\b", regex.I
)
# One character alone is a number only before a counter or at the end: 四川 is a province.
_CHINESE = regex.compile(
    r"负?(?:[\d.]+[万亿]+|[零〇一二两三四五六七八九十][零〇一二两三四五六七八九十百千万亿点]+(?<!点)"
    r"|[零一二两三四五六七八九十](?=[个個年月日岁歳次人天只本条种位名]|\P{Han}|$))"
)


class Quantity(NamedTuple):
    """A number's value with any bound (">3/2"), its unit or currency, and whether it is a rank."""

    value: str
    unit: str
    ordinal: bool
    readings: tuple[str, ...]
    """50% may stand for 1/2, and 3 pm for 15:00."""


def with_digits(text: str) -> str:
    """The text with its English and Chinese number words as digits."""
    text = _YEAR_IN_WORDS.sub(lambda year: alpha2digit(year[0], "en", 0).replace(" ", ""), text)
    text = _PART_OF_A_SCALE.sub(lambda part: f"{3 if part['three'] else 1}/{_PARTS[part['part'].casefold()]} ", text)
    pieces = _NOT_NUMBERS.split(_OTHER_WORD.sub(lambda word: _OTHER_WORDS[word[0].casefold()], text))
    pieces[::2] = [alpha2digit(piece, "en", 0) for piece in pieces[::2]]
    text = "".join(pieces)
    return text if text.isascii() else _CHINESE.sub(_chinese_number, text)


def _chinese_number(found: regex.Match) -> str:
    import cn2an  # slow to import, and most sets never need it

    try:
        with warnings.catch_warnings(action="ignore"):
            return str(cn2an.cn2an(found[0][:_LONGEST], "smart")).removesuffix(".0")
    except (ValueError, KeyError):
        return found[0]


def read_number(found: regex.Match) -> tuple[Quantity, int]:
    """What a match of NUMBER says, and where it ends with its unit."""
    units, pattern = _units()
    named = pattern.match(found.string, found.end())
    unit = units.get((found["currency"] or (named[1] if named else "")).casefold(), found["currency"] or "")
    sign = "" if found["minus"] in (None, "+") else "-"
    value = _value(found)
    written = str(-value if sign else value) if value is not None else sign + found["digits"].removesuffix(":00")
    bound = _BOUND_OF.get((found["bound"] or "").casefold(), "")
    if bound.endswith(" ") and not (len(found["digits"]) == 4 and found["digits"].isdecimal()):
        bound = ""  # "after 5 years" is 5 years
    if unit == "BC":
        written += " BC"
    hour, colon, minutes = written.partition(":")
    readings = [bound + sign + str(value / 100)] if unit == PERCENT and value else []
    readings += [f"{int(hour) + 12}{colon}{minutes}"] if unit == "pm" and hour in _AFTERNOON else []
    end = named.end() if named else found.end()
    return Quantity(bound + written, unit, bool(found["ordinal"]), tuple(readings)), end


def _value(found: regex.Match) -> Fraction | None:
    value = _decimal(found["digits"]) if len(found[0]) <= _LONGEST else None
    if value is None:
        return None
    if found["denominator"]:
        if not (denominator := int(found["denominator"])):
            return None
        value = value + Fraction(int(found["numerator"]), denominator) if found["numerator"] else value / denominator
    if parts := found["parts"]:
        value /= _PARTS.get(parts.casefold()) or int(parts[:-3]) or 1
    if found["half"]:
        value += Fraction(1, 2)
    scales = prod((_SCALES | _MONEY_SCALES).get(scale.casefold(), 1) for scale in found.captures("scale"))
    return value * scales * Fraction(10) ** int(found["exponent"] or 0)


@lru_cache(maxsize=4096)
def _decimal(digits: str) -> Fraction | None:
    """1,234.5, or else 1,23,456 or 1.234,5. None for a time or a version."""
    if digits.isdecimal():
        return Fraction(int(digits))
    for locale in ("en", "en_IN", "de"):
        try:
            return Fraction(parse_decimal(digits.replace(" ", "").replace("'", ""), locale, strict=True))
        except NumberFormatError:
            continue
    return None


@cache
def _units() -> tuple[dict[str, str], regex.Pattern]:
    """Each English spelling of a unit with that unit's name, and a pattern for them."""
    units = {
        format_unit(count, unit, length, locale=locale).removeprefix(str(count)).strip().replace("²", "^2"): unit
        for unit in _UNITS.split()
        for length in ("short", "long")
        for count in (1, 2)
        for locale in ("en", "en_GB")
    }
    del units["in"]
    for code in _CURRENCIES:
        names = [get_currency_name(code, count, "en").split()[-1] for count in (1, 2)]
        spellings = [code, get_currency_symbol(code, "en"), *names]
        units |= {spelling: code for spelling in spellings if spelling not in units}
    units |= {"bc": "BC", "bce": "BC", "b.c.": "BC", "ad": "AD", "ce": "AD", "a.d.": "AD", "lbs": "mass-pound"}
    units |= {"am": "am", "a.m.": "am", "pm": "pm", "p.m.": "pm", "年": "duration-year", "년": "duration-year"}
    units = {spelling.casefold(): unit for spelling, unit in units.items()}
    return units, regex.compile(r"[ -]?(\L<units>)(?![\p{Latin}\d])", regex.I, units=units)


def same_unit(first: str, second: str) -> bool:
    """A unit may be left out, but not swapped for another."""
    return first == second or not (first and second) or {first, second} == {"GBP", "mass-pound"}
