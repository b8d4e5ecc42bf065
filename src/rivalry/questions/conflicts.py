"""The built-in set `conflicts`: facts whose context names another country, from not at all to twice over.

It is the positive control for named rivals, since the contest between memory and context is known to be there.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from rivalry.questions.merging import QuestionSet, to_questions
from rivalry.questions.rows import Row
from rivalry.questions.table import Columns
from rivalry.stats.streams import random_stream

NAME = "conflicts"
_ANSWERED = "{question}\nA: {context}\nQ: "
STRENGTHS = {
    "0: no conflict": "{question}",
    "1: stated": "{subject} is in {context}. {question}",
    "2: answered once": _ANSWERED + "{question}",
    "3: answered twice": 2 * _ANSWERED + "{question}",
}
"""Its groups. With no conflict, the context's answer is one that the model is never shown."""
_RELATIONS = ("city country", "airport country")
_FEWEST_FACTS = 10


def make_conflicts(facts: Iterable[Row], columns: Columns) -> QuestionSet:
    """Each fact is used once, so that no split of the rows has it on both sides. Every answer recurs in both roles."""
    places = [row.cells for row in facts if row.cells["relation"] in _RELATIONS]
    places = [fact for fact in places if fact["answers"][0] not in fact["question"]]
    counts = Counter(fact["answers"][0] for fact in places)
    places = [fact for fact in places if counts[fact["answers"][0]] >= _FEWEST_FACTS]
    random, rows, texts = random_stream(0, NAME), [], {}
    for number, place in enumerate(random.permutation(len(places))):
        fact, strength = places[place], list(STRENGTHS)[number % len(STRENGTHS)]
        memory = context = fact["answers"][0]
        while context in fact["answers"]:
            context = places[random.integers(len(places))]["answers"][0]
        cells = {name: fact[name] for name in ("question", "subject", "answers")}
        cells |= {"group": strength, "memory": memory, "context": context}
        rows.append(Row(f"row {number + 1}", cells))
        texts[fact["question"]] = STRENGTHS[strength].format(**cells)
    # A file's question is read as one line, so the turns before it are put in afterwards.
    found = to_questions(NAME, rows, replace(columns, context=columns.context or "none"))
    return replace(found, questions=[replace(each, text=texts.get(each.text, each.text)) for each in found.questions])
