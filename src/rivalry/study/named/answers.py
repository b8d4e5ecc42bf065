"""Each question's whole answers and their shares, under names that are the same across questions."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.answering.model import Model, in_groups, run
from rivalry.answering.texts import WORD_TOKENS
from rivalry.engine.records import Generation, Request
from rivalry.questions.grading import answer_classes, says_something
from rivalry.questions.prompts import Questions
from rivalry.store.stages import Stage
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey
from rivalry.workers.local import in_shards

_SHARD = 500
_MOST_MERGED = 500
"""Spellings are compared in pairs, so only the commonest answers are merged across questions."""


def fewest_samples(samples: int) -> int:
    """An answer is in the running where it has a tenth of a question's samples, and two at least."""
    return max(2, math.ceil(samples / 10))


def count_answers(setup: Setup, survey: Survey) -> Stage:
    """The `tally` of the survey's questions, and whether each answer is `right`."""
    questions = survey.questions
    # A cell that lists several names has them on several lines.
    rivals = [[each.columns[name].partition("\n")[0] for name in setup.settings.rivals or ()] for each in questions]
    samples = _whole_samples(setup, survey)
    table = tally([each.text for each in questions], survey.table["answer"].tolist(), samples, rivals, survey.choosing)
    right = [setup.grade(questions[row], text) for row, text in zip(table["row"], table["text"], strict=True)]
    return Stage(tables={"answer_counts": table.assign(right=np.array(right, bool))})


def _whole_samples(setup: Setup, survey: Survey) -> list[list[str]]:
    """The survey's samples end after a word. This finishes those whose first word is in the running."""
    table, settings = survey.table, setup.settings
    fewest, samples, openings = fewest_samples(settings.samples), [], {}
    for row, asked in enumerate(table.itertuples()):
        words = Counter(asked.first_words)
        running = {word for word, count in words.items() if count >= fewest and word}
        first = "".join(asked.answer.lower().split()[:1])
        # One word may open two answers, as in South Korea and South Africa.
        alone = running <= {first} and words[first] - asked.answer_probability * settings.samples < fewest
        samples.append(list(asked.sampled_answers) or [asked.answer] * words[first])
        if running and not alone and not len(asked.sampled_answers):
            openings[row] = running
    jobs = (
        partial(
            _sample,
            questions=survey.fields(np.array(rows)),
            openings=[openings[row] for row in rows],
            n=settings.samples,
            seed=settings.seed,
        )
        for rows in in_shards(list(openings), _SHARD)
    )
    with progress.bar("Finishing rival answers", len(openings)) as advance:
        for row, answers in zip(openings, chain(*setup.workers.map(jobs, advance)), strict=True):
            samples[row] = answers
    return samples


def _sample(
    model: Model, questions: Questions, openings: list[set[str]], n: int, seed: int, advance: progress.Advance
) -> list[list[str]]:
    """The seed is the survey's, so these are its samples again. Those with a rare first word are dropped at once."""
    rules = model.rules

    def strayed(words: set[str], generation: Generation) -> bool:
        word = rules.first_word(generation).rstrip("\ufffd")  # the mark may be half of a character
        return word not in words if rules.word_ended(generation) else not any(w.startswith(word) for w in words)

    def ended(words: set[str], generation: Generation) -> bool:
        return rules.line_ended(generation) or strayed(words, generation)

    requests = [
        Request(prompt, stop=partial(ended, words))
        for prompt, words in zip(model.tokenize(questions), openings, strict=True)
    ]
    longest = max(rules.max_tokens, WORD_TOKENS)
    stream = model.stream(requests, longest, temperature=1, top_k=model.top_k, samples=n, seed=seed, log_probs=False)
    return [
        [rules.line(each.token_ids) for each in written if not strayed(words, each)]
        for written, words in zip(in_groups(run(stream, n, advance), n), openings, strict=True)
    ]


def tally(
    questions: Sequence[str],
    greedy: Sequence[str],
    samples: Sequence[Sequence[str]],
    rivals: Sequence[Sequence[str]],
    choosing: np.ndarray,
) -> pd.DataFrame:
    """A row for each answer to each question: row, answer, samples, whether it won, and the user's `side` for it.

    `side` is the answer's place in the question's `rivals`, or -1. Two rivals that say the same get no side.
    """
    records, spellings = [], Counter[tuple[str, str]]()
    for row, (question, won, sampled, named) in enumerate(zip(questions, greedy, samples, rivals, strict=True)):
        texts = [*named, won, *sampled]
        labels = answer_classes(texts, question)
        sides = labels[: len(named)] if all(named) and len(set(labels[: len(named)])) == len(named) else []
        counts, spelled = Counter(labels[len(named) + 1 :]), dict(zip(labels[::-1], texts[::-1], strict=True))
        for label in dict.fromkeys(labels):
            if label in sides or says_something(spelled[label]):
                side = sides.index(label) if label in sides else -1
                records.append((row, label, spelled[label], counts[label], label == labels[len(named)], side))
                spellings[label, spelled[label]] += int(choosing[row])
    table = pd.DataFrame(records, columns=["row", "answer", "text", "samples", "won", "side"])
    table["answer"] = table["answer"].map(_names(spellings))
    merged = table.groupby(["row", "answer"], as_index=False, sort=False)
    table = merged.agg(text=("text", "first"), samples=("samples", "sum"), won=("won", "any"), side=("side", "max"))
    return table.astype({"row": int, "answer": str, "text": str, "samples": int, "won": bool, "side": int})


def _names(spellings: Counter[tuple[str, str]]) -> dict[str, str]:
    """For each class, its commonest spelling on the choosing half. Classes that say the same get one name."""
    names: dict[str, str] = {}
    for label, text in sorted(spellings, key=lambda each: (-spellings[each], len(each[1]), each)):
        names.setdefault(label, text)
    common = [label for label, text in names.items() if spellings[label, text] > 1][:_MOST_MERGED]
    first: dict[str, str] = {}
    for label, merged in zip(common, answer_classes([names[label] for label in common]), strict=True):
        names[label] = first.setdefault(merged, names[label])
    return names
