"""Each question's whole answers, from its samples."""

import math
from collections import Counter
from functools import partial
from itertools import chain

import numpy as np

from rivalry import progress
from rivalry.answering.model import Model, in_groups, run
from rivalry.answering.texts import WORD_TOKENS
from rivalry.engine.records import Generation, Request
from rivalry.questions.prompts import Questions
from rivalry.store.stages import Stage
from rivalry.study.named.tally import rivals_of, tally
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey
from rivalry.workers.local import in_shards

_SHARD = 500


def fewest_samples(samples: int) -> int:
    """An answer is in the running where it has a tenth of a question's samples, and two at least."""
    return max(2, math.ceil(samples / 10))


def count_answers(setup: Setup, survey: Survey) -> Stage:
    """The `tally` of the survey's questions, and whether each answer is `right`."""
    questions = survey.questions
    rivals = [rivals_of(each, setup.settings.rivals) for each in questions]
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
        word = rules.first_word(generation)
        if rules.word_ended(generation):
            return word not in words
        return not any(each.startswith(word.rstrip("\ufffd")) for each in words)  # the mark may be half a character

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
