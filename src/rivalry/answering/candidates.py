"""The answers that a model weighed: its greedy one, and those that it would give after its likeliest other turns."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from rivalry.answering.model import Model
from rivalry.engine.records import Generation, Request
from rivalry.questions.grading import grade, same_answer
from rivalry.results.contest import Continuation

_LONGEST = 12
_TURNS = 8
_SURE, _CERTAIN = math.log(0.5), math.log(0.9)
# A full stop ends nothing after an initial or "St", and a comma or stop inside a number has no space after it.
_CLAUSE_END = re.compile(r"\n|[,;:!?](?=\s)|(?<!\b[A-Z])(?<!\b(?:St|Mt|Dr|Mr|Jr))\.(?=\s)|[，。；！？]")
# "Hitchcock and stars" runs on past a name. "Bosnia and" does not, and there the model is certain.
_NAME_END, _ASIDE = re.compile(r" [A-Z\d]\w*\Z"), re.compile(r" (?:and|but|in|on|at|with|who|which|when|because)\b")
_UNFINISHED = re.compile(r"(?:^\s*|\b(?:a|an|the|of|to)|[(\ufffd])\Z")


class _Turn(NamedTuple):
    """Some of the greedy answer, and then a token that it did not take."""

    log_prob: float
    """Of all these tokens, which favours early turns."""
    closeness: float
    """The last token's log probability less the greedy token's, which finds the turn at the end of a sentence too."""
    token_ids: tuple[int, ...]


def weighed_answers(
    model: Model, prompts: Sequence[Sequence[int]], said: Sequence[Sequence[int]] | None = None
) -> list[list[Continuation]]:
    """For each prompt, the greedy answer, and then others that say something else, likeliest first.

    An answer is the first clause. Where the prompts are questions, `said` has the tokens of their greedy answers, and
    an answer is the first line.
    """
    whole_lines = said is not None
    most = model.rules.max_tokens if whole_lines else _LONGEST
    stop = model.rules.line_ended if whole_lines else _clause_ended

    def answer(generation: Generation) -> Continuation:
        length = model.rules.length(generation.token_ids) if whole_lines else _clause_length(model, generation)
        token_ids = tuple(generation.token_ids[:length])
        return Continuation(model.decode(token_ids), token_ids, math.exp(sum(generation.log_probs[:length])))

    turns: dict[Generation, list[_Turn]] = defaultdict(list)

    def note_turns(generations: list[Generation], logits: Tensor) -> None:
        top = logits.log_softmax(-1).topk(min(_TURNS + 1, logits.shape[1]))
        for each, log_probs, tokens in zip(generations, top.values.tolist(), top.indices.tolist(), strict=True):
            so_far = sum(each.log_probs)
            turns[each] += [
                _Turn(so_far + p, p - log_probs[0], (*each.token_ids, t))
                for p, t in zip(log_probs, tokens, strict=True)
            ]

    greedy_requests = [Request(prompt, forced=said[row] if said else ()) for row, prompt in enumerate(prompts)]
    written = model.generate(greedy_requests, most, stop=stop, watch=note_turns)
    found = [[answer(generation)] for generation in written]
    requests = []
    for row, generation in enumerate(written):
        greedy = found[row][0].token_ids
        others = [t for t in turns[generation] if len(t.token_ids) <= len(greedy) and not _opens(t.token_ids, greedy)]
        tried = {*sorted(others)[-_TURNS:], *sorted(others, key=lambda turn: turn.closeness)[-_TURNS // 2 :]}
        requests += [(row, Request(prompts[row], forced=turn.token_ids)) for turn in sorted(tried)]
    for (row, _), generation in zip(requests, model.generate([r for _, r in requests], most, stop=stop), strict=True):
        found[row].append(answer(generation))
    return [_distinct(answers, model.decode(prompt)) for answers, prompt in zip(found, prompts, strict=True)]


def _opens(start: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    return whole[: len(start)] == start


def _clause_ended(generation: Generation) -> bool:
    return bool(_CLAUSE_END.search(generation.text.lstrip()))


def _clause_length(model: Model, generation: Generation) -> int:
    """Where no clause ends in time, the answer goes on only while the model is finishing a word or is sure."""
    token_ids, text, closed = generation.token_ids, generation.text, generation.finish_reason == "end"
    end = _CLAUSE_END.search(text + " " * closed, len(text) - len(text.lstrip()) + 1)
    clause = text[: end.start() if end else None].rstrip()
    for count in range(1, len(token_ids)):
        said, next_log_prob = model.decode(token_ids[:count]), generation.log_probs[count]
        rest = clause[len(said) :]
        is_aside = _NAME_END.search(said) and _ASIDE.match(rest) and next_log_prob < _CERTAIN
        between_words = not _UNFINISHED.search(said) and not rest[:1].isalnum()
        runs_on = not (end or closed) and between_words and next_log_prob < _SURE
        if not rest or is_aside or runs_on:
            return count
    return len(token_ids)


def _distinct(answers: list[Continuation], prompt: str) -> list[Continuation]:
    greedy, *others = answers
    lines = prompt.strip().splitlines() or [""]
    question = next((line for line in reversed(lines[-3:]) if "?" in line), lines[-1])
    kept = [greedy]
    is_wordy = any(map(str.isalnum, greedy.text))  # then a comma is no answer
    others = [each for each in others if (any(map(str.isalnum, each.text)) if is_wordy else each.text.strip())]
    for answer in sorted(others, key=lambda each: -each.probability):
        if all(_are_rivals(answer, each, question) for each in kept):
            kept.append(answer)
    return kept


def _are_rivals(first: Continuation, second: Continuation, question: str) -> bool:
    """Not "Lima" and "known as Lima". Nor "19" and "1945", since the first's probability includes the second's."""
    shorter, longer = sorted([first, second], key=lambda each: len(each.token_ids))
    if _opens(shorter.token_ids, longer.token_ids) or same_answer(first.text, second.text, question):
        return False
    return not grade(question, longer.text, [shorter.text])
