"""From a row to a question: which column plays which role."""

from collections.abc import Iterable
from itertools import chain
from string import ascii_uppercase as LETTERS

from rivalry.errors import RivalryError
from rivalry.questions import names
from rivalry.questions.answer_key import find_key
from rivalry.questions.cells import HALF_CHARACTER, cell_text, json_value, label_text, one_line, structured
from rivalry.questions.chats import is_chat
from rivalry.questions.choices import choice_columns
from rivalry.questions.gold import GoldColumn
from rivalry.questions.header import NONE, Header, cell_at, root
from rivalry.questions.hidden_choices import hidden_choices
from rivalry.questions.names import plain
from rivalry.questions.ratings import find_rating
from rivalry.questions.rows import MAX_CELL_CHARACTERS, Row
from rivalry.questions.table import Columns, Question, distinct
from rivalry.questions.templates import opening

_SHORTEST_STORY = 15


class Layout:
    """Which column of some rows plays which role. `rows` must allow several passes."""

    def __init__(self, name: str, rows: Iterable[Row], columns: Columns) -> None:
        self.header = header = Header(name, rows)
        self._others = {wanted: header.find(wanted) for wanted in columns.others}
        shown = list(self._others.values())  # the prompt shows these, so the question need not
        given = self._others.get(columns.given or "")
        self._asked = asked = _question_column(header, columns.question, shown)
        chosen = [header.find(columns.answer)] if columns.answer else []
        # A column of the model's own answers is never the gold one, whatever its name.
        taken = [asked, *filter(None, [given])]

        choices = choice_columns(header, asked, columns.choices, [*taken, *chosen])
        if not choices and not columns.choices:
            rated = header.named([plain((columns.rating or "").partition("=")[0])])
            choices = hidden_choices(header, chosen, [*taken, root(asked), *shown, *rated])
        gold = chosen or _gold_column(header, asked, taken, choices)
        self._key = find_key(header, choices, next(iter(gold), None), columns.answer_form) if choices else None
        if choices and not self._key:
            choices, gold = [], chosen or _gold_column(header, asked, taken, [])
        if columns.answer_form and not choices:
            raise RivalryError(f"--answer-form needs choices, and {name} has none. Name them with --choice-columns.")
        self._shows_choices = not set(choices) & set(shown)

        aliases = [] if chosen or choices else sorted(header.named(names.ALIASES, taken + gold), key=header.names.index)
        self._canonical = [GoldColumn(header, column, columns.answer_separator) for column in gold]
        self._aliases = [GoldColumn(header, column, columns.answer_separator) for column in aliases]
        keys = [key for key in header.named(names.RIGHT_CHOICE) if self._key and self._key.is_restated(header, key)]
        self._rating = find_rating(header, gold[0], columns, [asked, *choices, *keys]) if gold else None

        used = [*shown, root(asked), *gold, *choices]
        self._before = _context_columns(header, columns.context, asked, used, bool(choices))
        self._after = header.named(["input"], used) if plain(asked) == "instruction" else []
        self._system = f"{asked.removesuffix('.user')}.system" if asked.endswith(".user") else None
        self._subject = [column for column in header.names if plain(column) in names.SUBJECT][:1]
        self._group = [header.find(columns.group)] if columns.group else header.choose(names.GROUP, "--group-column")
        self.roles = {
            "question": [*self._before, asked, *self._after],
            "choices": choices,
            "answers": gold + aliases or (choices if self._key and self._key.read(header.sample[0])[1] else []),
            "ratings": [self._rating.column] if self._rating else [],
            "group": self._group,
        }
        self.notes = [column.note for column in self._canonical if column.note and not choices]
        if self._key and self._key.shuffled:
            self.notes.append("The right choice always comes first in the file, so the choices are shuffled.")
        self._used = [column for column in chain(*self.roles.values(), shown) if column in header.names]
        self._spent = {asked, *choices, *gold, *aliases, *(column for column in self._group if column == "group")}
        if names.is_usual_question(root(asked)) and not columns.question:
            self._spent.add(root(asked))

    def read(self, row: Row) -> Question:
        """The row's question. An answer that it does not rate right is no gold answer."""
        try:
            return self._read(row)
        except (ValueError, RecursionError) as error:
            raise self.header.fault(row, error) from error

    def _read(self, row: Row) -> Question:
        for column in self._used:
            if isinstance(cell := row.cells.get(column), str) and len(cell) > MAX_CELL_CHARACTERS:
                raise ValueError(f"a cell has over {MAX_CELL_CHARACTERS:,} characters")
        stem = self._stem(row)
        text, canonical, aliases = self._problem(row, stem)
        rejected: list[str] = []
        if self._rating and not (verdict := self._rating.of(row)):
            rejected, canonical = [] if verdict is None else canonical, []
            aliases = aliases if self._aliases else []  # a choice's letter goes with its text
        group = one_line(cell_at(row, self._group[0])) if self._group else ""
        extra = {name: json_value(cell) for name, cell in row.cells.items() if name not in self._spent}
        if self._system and (system := cell_at(row, self._system)):
            extra.setdefault("system", json_value(system))
        question = Question(
            text=text,
            answers=distinct(canonical + aliases),
            canonical=distinct(canonical),
            group=group or opening(stem),
            columns={wanted: cell_text(cell_at(row, column)) for wanted, column in self._others.items()},
            subject=one_line(row.cells.get(self._subject[0])) if self._subject else "",
            extra=extra,
            rejected=tuple(rejected),
            stem=stem,
        )
        written = "".join([text, *question.columns.values(), *question.answers, group])
        if not written.isascii() and HALF_CHARACTER.search(written):
            raise ValueError("the text has half of a character, as from an emoji cut in two")
        return question

    def _stem(self, row: Row) -> str:
        cell = cell_at(row, self._asked)
        if isinstance(cell, list) and len(cell) == 1:
            cell = cell[0]
        if isinstance(cell, dict | list):
            raise ValueError(
                f"the question is a list or an object, not text. Name its field, as in --question-column {self._asked}.text"
            )
        if not (stem := one_line(cell)):
            raise ValueError("the question is empty")
        return stem

    def _problem(self, row: Row, stem: str) -> tuple[str, list[str], list[str]]:
        """What the model is asked, the answers, and their aliases."""
        text = stem
        if self._before or self._after:
            before, after = ([one_line(cell_at(row, name)) for name in side] for side in (self._before, self._after))
            text = " ".join(filter(None, [*(part for part in before if not stem.startswith(part)), stem, *after]))
        if self._key:
            choices, right = self._key.read(row)
            if choices.texts:
                canonical = list(filter(None, (choices.texts[place] for place in right)))
                if self._shows_choices:
                    return choices.after(text), canonical, [LETTERS[place] for place in right]
                # The user's prompt labels the choices, presumably as the file does.
                return text, canonical, [label_text(cell_at(row, self._key.gold))] if right and self._key.gold else []
        canonical = [answer for column in self._canonical for answer in column.answers(cell_at(row, column.name))]
        return (
            text,
            canonical,
            [answer for column in self._aliases for answer in column.answers(cell_at(row, column.name))],
        )


def _question_column(header: Header, wanted: str | None, shown: list[str]) -> str:
    found = [header.find(wanted)] if wanted else header.choose(names.QUESTION, "--question-column")
    found = found or header.present(names.NESTED_QUESTION)
    if not found:
        raise RivalryError(f"{header.source} has no question column among {header}. Name it with --question-column.")
    column = found[0]
    if any(is_chat(structured(cell)) for cell in header.examples(column)):
        return f"{column}.user"
    if plain(column) == "input" and not wanted:  # Alpaca's input only completes its instruction
        column = next(iter(header.named(["instruction"], shown)), column)
    if all(isinstance(structured(cell), dict) for cell in header.examples(column)):
        return next(iter(header.present([f"{column}.stem", f"{column}.text"])), column)
    return column


def _gold_column(header: Header, asked: str, taken: list[str], choices: list[str]) -> list[str]:
    taken = [*taken, *choices, *(header.named(["a"]) if header.named(["b"]) else [])]
    keys = header.named(names.RIGHT_CHOICE, taken)[:1] if choices else []
    return (
        header.choose(names.ANSWER[:2], "--answer-column", taken)
        or keys
        or header.choose(names.ANSWER[2:], "--answer-column", taken)
        or header.present(names.NESTED_ANSWER)
        or header.named(names.REPLY.get(plain(root(asked)), ()), taken)[:1]
        or (header.present([f"{asked.removesuffix('.user')}.assistant"]) if asked.endswith(".user") else [])
    )


def _context_columns(header: Header, wanted: str | None, asked: str, used: list[str], has_choices: bool) -> list[str]:
    """The columns that the model sees before the question."""
    if wanted:
        return [] if wanted == NONE else [header.find(wanted)]
    # An instruction or a reading test is about its passage. A plain question may be asked from memory.
    passages = ("context", "passage", "article") if has_choices or plain(asked) == "instruction" else ()
    stories = [
        column
        for column in header.named(names.STORY, used)
        if any(
            isinstance(cell, str) and len(cell.encode(errors="replace")) >= _SHORTEST_STORY
            for cell in header.examples(column)
        )
    ]
    return stories + header.named(passages, used)
