"""The final answer of a worked solution."""

import re

_AFTER_HASHES = re.compile(r"(?:^|\s)####[ \t]*([^\n#]{1,100})$")  # GSM8K
_IN_TAGS = re.compile(r"<answer>\s*([^<]{1,200}?)\s*</answer>$")
# A sentence must come first, or a colon after: "The answer is blowin' in the wind" is an answer itself.
_ANNOUNCED = re.compile(
    r"(?:(?:[.!?]\s|\n)[^.!?\n]{0,20}?\bthe (?:final |correct )?answer is:?|(?:^|[.!?]\s|\n)\W{0,4}(?:final )?answer\**:)"
    r"[\s*]*((?:(?!\. )[^\n]){1,60}?)[.*]*$",
    re.IGNORECASE,
)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|([^\s${]+))")
_ENDING = 300
_LATEX = (
    (re.compile(r"\\(?:text|textbf|mathrm|mbox)\{([^{}]*)\}"), r"\1"),
    (re.compile(r"^(-?)\\[dt]?frac\s*(?:\{(-?\d+)\}|(\d))\s*(?:\{(\d+)\}|(\d))$"), r"\1\2\3/\4\5"),
    (re.compile(r"\\left|\\right|\\[!,]|\^\{?\\circ\}?|\\(?=[$%])"), ""),
    (re.compile(r"\{,\}"), ","),
)


def final_answer(solution: str) -> str | None:
    r"""What follows `####` or "The answer is", or stands in the last `\boxed{}`. None where nothing is so marked."""
    ending = solution[-_ENDING:]
    if "####" in ending and (marked := _AFTER_HASHES.search(ending)):
        return final_answer(marked[1]) or marked[1].partition("The answer is")[0].strip()
    if "box" in solution and (boxed := _last_box(solution)):
        return boxed
    if "answer" in ending.lower() and (marked := _IN_TAGS.search(ending) or _ANNOUNCED.search(ending)):
        return re.sub(r"^\$(.+)\$$", r"\1", marked[1].strip())
    return None


def _last_box(solution: str) -> str | None:
    *_, box = None, *_BOX.finditer(solution)
    if box is None or box[1]:
        return box[1].rstrip(".") if box else None
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", solution[box.end() :]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return solution[box.end() : box.end() + brace.start()].strip()
    return None


def without_latex(answer: str) -> str:
    r"""1/2 for `\frac{1}{2}`, as a model says it in plain text. The answer itself where there is no such form."""
    text = answer
    for pattern, replacement in _LATEX:
        text = pattern.sub(replacement, text)
    return answer if "\\" in text else " ".join(text.split()) or answer
