"""The spans of a response that people marked as bad."""

from typing import Any

from rivalry.questions import names
from rivalry.questions.cells import cell_text, label_text, one_line, structured
from rivalry.questions.header import NONE, Header
from rivalry.questions.names import plain

Marks = tuple[tuple[int, int], ...]
"""Where each starts and ends, in characters."""

_STARTS, _ENDS = ("start", "begin", "startchar", "startindex"), ("end", "stop", "endchar", "endindex")


def spans_column(header: Header, wanted: str | None) -> str | None:
    """The column that lists spans, if one does."""
    if wanted:
        return None if wanted == NONE else header.find(wanted)
    listing = (
        name for name in header.named(names.SPANS_IF_LISTED) if any(_lists_spans(c) for _, c in header.cells(name))
    )
    return next(iter(header.named(names.SPANS)), None) or next(listing, None)


def _lists_spans(cell: Any) -> bool:
    spans = structured(cell)
    return isinstance(spans, list) and any(
        isinstance(each, dict) and _field(each, _STARTS) is not None for each in spans
    )


def marked_spans(cell: Any, response: str) -> Marks | None:
    """From objects with a start and an end, pairs of those, or the bad texts themselves. None for an empty cell."""
    spans = structured(cell)
    if not isinstance(spans, list | dict):
        if cell_text(spans).lower() in ("", "null", "none", "nan"):
            return None
        raise ValueError(f"the spans are not a list, but {cell_text(spans)!r:.60}")
    return tuple(sorted(_span(each, response) for each in (spans if isinstance(spans, list) else [spans])))


def _span(span: Any, response: str) -> tuple[int, int]:
    if type(span) is str:
        if response.count(span) != 1:
            raise ValueError(f"the span {span!r:.60} comes {response.count(span)} times in the response, and not once")
        return response.index(span), response.index(span) + len(span)
    ends = [_field(span, _STARTS), _field(span, _ENDS)] if isinstance(span, dict) else structured(span)
    try:
        start, end = (int(label_text(each)) for each in (ends if isinstance(ends, list) else ()))
    except (TypeError, ValueError):
        raise ValueError(f"a span needs a start and an end, as whole numbers, and one is {span!r:.80}") from None
    if not 0 <= start < end <= len(response):
        raise ValueError(
            f"the span from {start} to {end} does not lie in the response, which has {len(response)} characters"
        )
    quoted = span.get("text") if isinstance(span, dict) else None
    if quoted and one_line(quoted) != one_line(response[start:end]):
        raise ValueError(
            f"the span from {start} to {end} quotes {quoted!r:.50}, and the response has {response[start:end]!r:.50} there"
        )
    return start, end


def _field(span: dict[str, Any], usual: tuple[str, ...]) -> Any:
    return next((value for name, value in span.items() if plain(str(name)) in usual), None)
