"""From rows to a set of questions. Repeats merge, but two problems that share a question's words stay two."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from rivalry.errors import RivalryError, printable
from rivalry.questions.cells import one_line
from rivalry.questions.header import NONE, cell_at, leaf, root
from rivalry.questions.layout import Layout
from rivalry.questions.names import PASSAGE, STORY, plain, words
from rivalry.questions.rows import Row
from rivalry.questions.table import Columns, Question, distinct
from rivalry.questions.templates import find_templates

# A column with one of these words in its name records where a row came from, or what was said of it.
_BOOKKEEPING = {
    *("id", "ids", "qid", "uid", "uuid", "row", "index", "idx", "ind", "line", "no", "nr", "unnamed", "key", "split"),
    *("uri", "url", "urls", "link", "pop", "source", "sources", "pages", "results", "dataset"),
    *("annotator", "rater", "worker", "by", "user", "model", "timestamp", "created", "updated"),
    *("note", "notes", "comment", "comments", "label", "score", "rating", "correct", "confidence", "votes", "tokens"),
    *("group", "relation", "prop", "category", "type", "tags", "difficulty", "level", "latency"),
}
# These follow from the answer or name the subject, so even a sentence in them sets no problem.
_REMARKS = {
    *("answer", "answers", "response", "prediction", "predictions", "output", "solution", "explanation", "rationale"),
    *("aliases", "wiki", "obj"),
}
# An id of one of these tells rows apart. That of anything else, such as a product or a table, tells problems apart.
_ROW_WORDS = {
    *("row", "line", "record", "item", "entry", "example", "sample", "instance", "unique", "original", "question", "q"),
    *("query", "prompt", "qa", "answer", "response", "message", "request", "trace", "run", "batch", "annotation"),
    *("annotator", "rater", "worker", "assignment", "hit", "model", "dataset", "subj", "obj", "prop"),
}
_SENTENCE = re.compile(r"(?:\S+ ){3}\S*[.!?]|(?:\S+ ){7}|\w[。！？]")
_LONG_ANSWER_WORDS = 40


@dataclass(frozen=True)
class QuestionSet:
    """A file's questions, and how they were read."""

    name: str
    questions: list[Question]
    merged: int
    """Rows that repeated an earlier question."""
    roles: dict[str, list[str]]
    notes: list[str]

    def describe(self) -> str:
        """A few sentences for the user, with the option that changes each guess."""
        roles = "; ".join(f"{role} from {', '.join(names)}" for role, names in self.roles.items() if names)
        return printable(" ".join([f"{self.name}: {len(self.questions):,} questions ({roles}).", *self.notes]))


def to_questions(name: str, source: Iterable[Row], columns: Columns) -> QuestionSet:
    """The distinct questions of some rows, in the order in which they first come."""
    rows = deque(source)
    layout = Layout(name, rows, columns)
    count, title_rows = len(rows), rows[0].title_rows
    first: dict[str | tuple[str, ...], Question] = {}
    repeats: dict[str | tuple[str, ...], list[Question]] = {}
    while rows:
        question = layout.read(rows.popleft())  # so the rows and the questions are never both in memory whole
        identity = (question.text, *question.columns.values()) if question.columns else question.text
        if (known := first.setdefault(identity, question)) is not question:
            repeats.setdefault(identity, [known]).append(question)

    unseen = _unseen_columns(layout, columns)
    passages = [column for column in unseen if plain(leaf(column)) in PASSAGE + STORY]
    others = [column for column in unseen if column not in passages]
    unknown = [column for column in others if not _is_bookkeeping(column)]
    records = [column for column in others if column not in unknown and _REMARKS.isdisjoint(words(leaf(column)))]
    questions = []
    for identity, question in first.items():
        if identity not in repeats:
            questions.append(question)
            continue
        for problem in _by_passage(repeats[identity], passages):
            _refuse_clash(name, problem, unknown + [column for column in records if _has_sentence(problem, column)])
            questions.append(_united(problem))
    if not layout.roles["group"]:
        groups = find_templates([q.group for q in questions], [q.stem for q in questions])
        questions = [q if q.group == new else replace(q, group=new) for q, new in zip(questions, groups, strict=True)]

    notes = [f"{title_rows} rows above the header were passed over."] if title_rows else []
    if merged := count - len(questions):
        notes.append(f"{merged:,} repeated rows were merged, and their answers united.")
    if apart := len(questions) - len(first):
        notes.append(f"{apart:,} repeat a question with another passage and other answers, and stay apart.")
    if hidden := [column for column in passages if column != "system" or column in layout.header.names]:
        notes.append(f"The model doesn't see {hidden[0]}; --context-column {hidden[0]} puts it before the question.")
    return QuestionSet(name, questions, merged, layout.roles, notes + layout.notes + _gold_notes(layout, questions))


def _unseen_columns(layout: Layout, columns: Columns) -> list[str]:
    """The columns, and fields of metadata, that may tell two problems apart and that the model doesn't see."""
    if columns.context == NONE:
        return []
    header, unseen = layout.header, []
    used = {*chain(*layout.roles.values()), *map(header.find, columns.others)} - set(layout.roles["group"])
    roots = set(map(root, used))
    for name in header.names:
        if plain(name) in ("meta", "metadata"):
            unseen += header.fields(name, header.sample)
        elif name not in roots:
            unseen.append(name)
    in_chats = [] if any(column.endswith(".system") for column in used) else ["system"]
    return [column for column in distinct(unseen + in_chats) if column not in used]


def _is_bookkeeping(column: str) -> bool:
    parts = words(leaf(column))
    if len(parts) > 1 and parts[-1] in ("id", "ids", "uid", "uuid"):
        return parts[-2] in _ROW_WORDS
    if parts[:1] in (["source"], ["user"]) and parts[-1] in ("text", "input", *PASSAGE):
        return False
    return not parts or any(part in _BOOKKEEPING or part in _REMARKS for part in parts)


def _has_sentence(repeats: list[Question], column: str) -> bool:
    """A column that holds sentences may set the problem, whatever its name."""
    return any(_SENTENCE.search(one_line(cell_at(Row("", question.extra), column))[:300]) for question in repeats)


def _gold_notes(layout: Layout, questions: list[Question]) -> list[str]:
    if not layout.roles["answers"]:
        return ["No column of gold answers was found; --answer-column names one."]
    notes = []
    if ungraded := sum(not question.answers for question in questions):
        notes.append(f"{ungraded:,} have no gold answer.")
    if rejected := sum(len(question.rejected) for question in questions):
        notes.append(f"{rejected:,} answers are rated wrong, and so are not gold; --rating-column none takes all.")
    if long := sum(bool(q.answers) and all(a.count(" ") >= _LONG_ANSWER_WORDS for a in q.answers) for q in questions):
        notes.append(
            f"{long:,} have only gold answers of over {_LONG_ANSWER_WORDS} words, which no short answer matches."
        )
    return notes


def _split(repeats: list[Question], columns: Sequence[str]) -> list[list[Question]]:
    parts = defaultdict(list)
    for question in repeats:
        parts[tuple(one_line(cell_at(Row("", question.extra), column)) for column in columns)].append(question)
    return list(parts.values())


def _by_passage(repeats: list[Question], passages: Sequence[str]) -> list[list[Question]]:
    agree = len({frozenset(question.answers) for question in repeats}) == 1
    return [repeats] if agree else _split(repeats, passages)


def _refuse_clash(source: str, repeats: list[Question], columns: Sequence[str]) -> None:
    """Where the answers change with some column, the rows may be two problems, or two opinions on one."""
    for column in columns:
        parts = _split([question for question in repeats if question.answers], [column])
        answers = [{answer.casefold() for question in part for answer in question.answers} for part in parts]
        if len(answers) > 1 and not set.intersection(*answers):
            raise RivalryError(
                f"{source} asks {repeats[0].text[:60]!r} in rows that differ in their answers and in {column!r}. "
                f"If they are different problems, --context-column {column!r} shows that column to the model. "
                "If not, --context-column none accepts all their answers."
            )


def _united(repeats: list[Question]) -> Question:
    rejected = distinct(answer for question in repeats for answer in question.rejected)
    wrong = {answer.casefold() for answer in rejected}
    # A row whose every answer another row rates wrong has no say, so that a choice's letter goes with its text.
    trusted = [q for q in repeats if not (q.canonical and wrong.issuperset(map(str.casefold, q.canonical)))]
    return replace(
        repeats[0],
        answers=distinct(a for question in trusted for a in question.answers if a.casefold() not in wrong),
        canonical=distinct(a for question in trusted for a in question.canonical if a.casefold() not in wrong),
        rejected=rejected,
    )
