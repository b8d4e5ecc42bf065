"""Fit the `grounding` detector that comes with the package.

    python scripts/make_grounding.py ragtruth_qa_train.jsonl

RAGTruth's answers are long, and its bad ones mostly add claims. So that short answers and changed facts are judged
too, single sentences of its answers join the training as synthetic rows: as they are, and with a number or name changed.
So do those numbers and names alone.
"""

import argparse
import json
import random
import re
import shutil
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import load_file

import rivalry
from rivalry.detector.reading.words import is_telling, sentences_of, words_of
from rivalry.results.detector import CARD, GROUNDING, PARTS, SCORES, WEIGHTS
from rivalry.stats.spans import best_threshold
from rivalry.store.files import write_json

# The training file has only four weak writers, with 43% of bad answers. RAGTruth's README gives 29% for all six.
BAD_SHARE = 0.29
NUMBER = re.compile(r"(?<![\w.,])(?<![Pp]assage )(?<!Step )\d+(?![\w)]|[.,]\d)")
NAME = re.compile(r"(?<=[a-z,] )(?!Passage)[A-Z][a-z]{3,}\b")
PASSAGE_MARK = re.compile(r"passage \d:")


def stems(text):
    return {word.stem for word in words_of(text) if is_telling(word)}


def sentences(rows):
    """Each sentence that stands alone, and whether all of it was marked. One that is partly marked is left out."""
    for row in rows:
        marked = {place for span in row["spans"] for place in range(span["start"], span["end"])}
        for start, end in sentences_of(row["response"]):
            text, share = row["response"][start:end].strip(" \n*-•"), len(marked & {*range(start, end)}) / (end - start)
            if 20 < len(text) < 160 and text.endswith(".") and "passage" not in text.lower() and not 0 < share < 0.9:
                yield text, share > 0


def changed(sentence, passage, names, chance):
    """A sentence with another number or name in place of one that the passage has, and that span."""
    found = [m for m in [*NUMBER.finditer(sentence), *NAME.finditer(sentence)] if re.search(rf"\b{m[0]}\b", passage)]
    if not found:
        return None
    old = chance.choice(found)
    if old[0].isdigit():
        number = int(old[0])
        options = [number + step for step in (-5, -2, -1, 1, 2, 3, 10, 15, 30)] + [2 * number, 3 * number] * (
            number < 999
        )
        new = str(chance.choice([each for each in options if each > 0 and each != number]))
    else:
        new = chance.choice([name for name in chance.sample(names, 20) if name != old[0]])
    return sentence[: old.start()] + new + sentence[old.end() :], (old.start(), old.start() + len(new))


def bare_answers(sentence, other, span, passage):
    """The changed word and the true one as whole answers."""
    start, end = span
    true, false = sentence[start : len(sentence) - len(other) + end], other[start:end]
    yield true, []
    if false not in passage:
        yield false, [(0, len(false))]


def synthetic_rows(rows):
    """For each question, one of its passages, with sentences that it supports and some that it does not."""
    chance, names = random.Random(0), sorted({name for row in rows for name in NAME.findall(row["context"])})
    for (question, context), answers in groupby(rows, lambda row: (row["question"], row["context"])):
        said = dict(sentences(answers))
        options = []
        for passage in filter(None, map(str.strip, PASSAGE_MARK.split(context))):
            known = stems(passage)
            close = [s for s, bad in said.items() if not bad and len(stems(s) & known) >= 0.7 * max(len(stems(s)), 3)]
            pairs = [(s, other) for s in close if (other := changed(s, passage, names, chance))]
            options.append((len(pairs), passage, pairs))
        count, passage, pairs = max(options)
        if not count:
            continue
        made = []
        for sentence, (other, span) in chance.sample(pairs, min(count, 2)):
            made += [(sentence, []), (other, [span])]
        made += bare_answers(sentence, other, span, passage)
        if added := [s for s, bad in said.items() if bad]:
            before, claim = chance.choice(["", f"{made[0][0]} "]), chance.choice(added)
            made.append((before + claim, [(len(before), len(before + claim))]))
        for response, spans in made:
            yield {"question": question, "context": passage, "response": response, "spans": spans, "synthetic": True}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--out", type=Path, default=GROUNDING)
    options = parser.parse_args()
    rows = list(map(json.loads, options.log.read_bytes().splitlines()))
    with TemporaryDirectory() as draft:
        folder = Path(draft, "grounding")
        settings = {"dtype": "float32", "held_out": 0.04, "bad_share": BAD_SHARE}
        rivalry.fit_detector(questions=[*rows, *synthetic_rows(rows)], out=folder, **settings)
        parts = load_file(folder / PARTS)
        p_bad, bad = 1 - parts["fitting.scores"], ~parts["fitting.right"]
        weights = np.where(bad, BAD_SHARE / bad.mean(), (1 - BAD_SHARE) / (1 - bad.mean()))
        card = rivalry.set_threshold(folder, round(1 - best_threshold(p_bad, bad, weights), 2))
        sizes = card.questions.model_copy(update={"name": "RAGTruth's QA training set"})
        card = card.model_copy(update={"predicts": "supported", "questions": sizes})
        write_json(options.out / CARD, card.model_dump(by_alias=True))
        for name in (WEIGHTS, PARTS, SCORES):
            shutil.copyfile(folder / name, options.out / name)


if __name__ == "__main__":
    main()
