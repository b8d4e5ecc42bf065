class RivalryError(ValueError):
    """Bad input or settings. The message is one line, written for the user."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
