"""Our one error, and text that is safe to show."""

import re

# Control characters (but for tab and line feed), overrides of the writing direction, and what UTF-8 or XML can't hold.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class RivalryError(ValueError):
    """Bad input or settings. The message is one line, written for the user."""

    def __str__(self) -> str:
        return printable(super().__str__())


def printable(text: str) -> str:
    """The text, with what a terminal would obey spelled out. The spelling is JSON's, so JSON stays valid."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
