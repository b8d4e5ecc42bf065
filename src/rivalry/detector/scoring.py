"""Scoring a file of any length: a line out for each row in, written a batch at a time, so that it resumes."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from rivalry import progress
from rivalry.detector.detector import Detector
from rivalry.detector.judgement import Judgement
from rivalry.errors import RivalryError
from rivalry.questions.cells import cell_text, json_value
from rivalry.questions.files import FileRows
from rivalry.questions.grading import grade
from rivalry.questions.layout import Layout
from rivalry.questions.logs import Log, Logged
from rivalry.questions.prompts import Prompt
from rivalry.questions.rows import Row
from rivalry.questions.table import Columns, Question, with_extra
from rivalry.settings.model import ClusterOptions
from rivalry.store.digests import digest
from rivalry.store.files import claiming
from rivalry.workers.choice import make_workers
from rivalry.workers.local import Workers

BATCHES = {"short answers": 1000, "reading": 32}
"""Rows that are judged together, by the kind of detector."""


class _Item(NamedTuple):
    row: Question | Logged
    row_id: dict[str, str]
    """The file's own id for the row, if there is one."""
    key: str
    """Names the fit and the question. A line with another key is someone else's, and is never replaced."""
    version: str
    """Names the threshold and the row's other columns. A line of another version is out of date."""


@dataclass
class _Finished:
    """The lines at the start of the output that need no more work."""

    lines: int = 0
    answered: int = 0
    size: int = 0


def score_file(
    detector: Detector, path: Path, out: Path, columns: Columns, cluster: ClusterOptions | None = None
) -> dict[str, int]:
    """Counts of the rows scored and answered. `columns.given` names answers that the file already holds."""
    path, out = path.expanduser(), out.expanduser()
    items = (_log_items if detector.card.kind == "reading" else _question_items)(detector, path, columns)
    total, size = sum(1 for _ in items()), BATCHES[detector.card.kind]  # a bad row is refused before any long work
    with (
        claiming(out),
        detector_workers(detector, cluster) as workers,
        out.open("a+b") as file,
        progress.bar("Scoring", total) as advance,
    ):
        finished = _keep_finished(file, items(), out)
        advance(finished.lines)
        answered = finished.answered
        if finished.lines < total:
            # The whole of a half-written batch is run, as in an unbroken run: its makeup moves bfloat16 results.
            written = finished.lines % size
            rest = islice(items(), finished.lines - written, None)
            batches = iter(lambda: list(islice(rest, size)), [])
            for lines in workers.map(partial(_score, batch=batch, given=columns.given) for batch in batches):
                lines, written = lines[written:], 0
                file.write("".join(json.dumps(line) + "\n" for line in lines).encode())
                file.flush()
                answered += sum(not line["abstain"] for line in lines)
                advance(len(lines))
    return {"scored": total, "answered": answered}


def detector_workers(detector: Detector, cluster: ClusterOptions | None) -> AbstractContextManager[Workers]:
    """This process uses the detector that it has, and each Ray worker loads its own."""
    if not (cluster and cluster.ray):
        return closing(Workers(detector.checkpoint, lambda _: detector))
    return closing(make_workers(detector.checkpoint, partial(Detector, detector.folder, detector.card), cluster))


def _question_items(detector: Detector, path: Path, columns: Columns) -> Callable[[], Iterator[_Item]]:
    columns = replace(columns, others=[*Prompt(detector.card.prompt).other_columns, *filter(None, [columns.given])])
    layout = Layout(path.name, FileRows(path, columns.is_question), columns)
    for note in layout.notes:
        progress.note(note)
    return lambda: (
        _item(detector, question, row, question.fields, sorted(question.answers), columns.given)
        for row in layout.header.rows
        for question in [layout.read(row)]
    )


def _log_items(detector: Detector, path: Path, columns: Columns) -> Callable[[], Iterator[_Item]]:
    log = Log(path, columns)
    log.check()
    progress.note(log.describe())
    return lambda: (
        _item(detector, logged, row, json_value(logged.messages), logged.response)
        for logged, row in zip(log.rows(), log.header.rows, strict=True)
    )


def _item(detector: Detector, read: Question | Logged, row: Row, *content: object) -> _Item:
    row_id = next(({"id": cell_text(cell)} for name, cell in row.cells.items() if name.lower() == "id"), {})
    return _Item(read, row_id, digest(detector.card.id, *content, *row_id.values()), digest(detector.id, read.extra))


def _keep_finished(file: BinaryIO, items: Iterator[_Item], out: Path) -> _Finished:
    """Cut an earlier run's output before its first line that is unfinished or out of date."""
    finished, outdated = _Finished(), 0
    file.seek(0)
    for line in file:
        if (item := next(items, None)) is None:
            raise RivalryError(f"{out} has more lines than there are questions. Choose another --out.")
        opening = f'{{"key": "{item.key}"'.encode()
        if not (line.startswith(opening) or opening.startswith(line)):
            raise RivalryError(f"{out} is not this detector's scores of these questions. Choose another --out.")
        if not line.endswith(b"\n"):
            break
        try:
            stored = json.loads(line)
            abstained = stored["abstain"]
        except (ValueError, KeyError) as error:
            raise RivalryError(f"{out} has a damaged line, with the key {item.key}. Delete from there on.") from error
        if outdated or stored.get("version") != item.version:
            outdated += 1
        else:
            finished = _Finished(finished.lines + 1, finished.answered + (not abstained), finished.size + len(line))
    if outdated:
        progress.note(
            f"The threshold or the file's other columns have changed, so {outdated:,} lines are scored again."
        )
    if file.seek(0, 2) > finished.size:
        file.truncate(finished.size)
    return finished


def _score(
    detector: Detector, batch: list[_Item], given: str | None, advance: progress.Advance
) -> list[dict[str, Any]]:
    return list(map(_line, batch, judge_rows(detector, [item.row for item in batch], given, progress.silent)))


def judge_rows(
    detector: Detector, rows: Sequence[Any], given: str | None, advance: progress.Advance
) -> list[Judgement]:
    """A job, for rows of a log or for questions. `given` names the questions' column of answers."""
    if isinstance(rows[0], Logged):
        judged = detector.judge([row.messages for row in rows], [row.response for row in rows])
    else:
        answers = [row.columns[given] for row in rows] if given else None
        judged = detector.ask([row.fields for row in rows], answers, explain=False, strict=False)
    advance(len(rows))
    return judged


def _line(item: _Item, judgement: Judgement) -> dict[str, Any]:
    row, ours = item.row, {"key": item.key, "version": item.version, **item.row_id, **judgement.as_dict()}
    theirs = {name: cell for name, cell in row.extra.items() if name not in item.row_id}
    if isinstance(row, Logged):
        return with_extra(ours, theirs)
    unanswered = judgement.p_correct is None and not judgement.answer
    line = with_extra(
        ours | {"correct": None if unanswered else grade(row.text, judgement.answer, row.answers)}, theirs
    )
    if not row.answers:
        del line["correct"]  # only now, so that the user's own `correct` has one name in every line
    return line
