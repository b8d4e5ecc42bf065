"""Tokens as a reader should see them."""

from collections.abc import Sequence

from rivalry.answering.model import Model

_LONGEST_CHARACTER = 4


def spelled(model: Model, token_ids: Sequence[int]) -> list[str]:
    """What each token adds to the text. A character that takes several goes to the last, and the others are empty.

    Decoded alone, those would be replacement marks, and a SentencePiece token would lose its space.
    """
    pieces, context, start = [], 0, 0
    for end in range(1, len(token_ids) + 1):
        before, now = (model.decode(token_ids[context:stop], special=True) for stop in (start, end))
        if now.endswith("\ufffd") and end - start < _LONGEST_CHARACTER and end < len(token_ids):
            pieces.append("")
        else:
            pieces.append(now[len(before.rstrip("\ufffd")) :])
            context, start = start, end
    return pieces
