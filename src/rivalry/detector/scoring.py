"""Scoring a file of any length: a line out for each row in, written a batch at a time, so that it resumes."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from rivalry import progress
from rivalry.detector.detector import Detector
from rivalry.errors import RivalryError
from rivalry.questions.cells import cell_text
from rivalry.questions.files import FileRows
from rivalry.questions.grading import grade
from rivalry.questions.layout import Layout
from rivalry.questions.prompts import Prompt
from rivalry.questions.table import Columns, Question, with_extra
from rivalry.settings.model import ClusterOptions
from rivalry.store.digests import digest
from rivalry.store.files import claiming
from rivalry.workers.choice import make_workers

_BATCH = 1000


class _Item(NamedTuple):
    question: Question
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
    columns = replace(columns, others=[*Prompt(detector.card.prompt).other_columns, *filter(None, [columns.given])])
    layout = Layout(path.name, FileRows(path, columns.is_question), columns)
    total = sum(1 for _ in map(layout.read, layout.header.rows))  # a bad row is then refused before any long work
    for note in layout.notes:
        progress.note(note)
    items = partial(_items, detector, layout, columns.given)
    build = partial(Detector, detector.folder, detector.card)
    workers = make_workers(detector.checkpoint, build, cluster or ClusterOptions())
    with claiming(out), closing(workers), out.open("a+b") as file, progress.bar("Scoring", total) as advance:
        finished = _keep_finished(file, items(), out)
        advance(finished.lines)
        answered = finished.answered
        if finished.lines < total:
            # The whole of a half-written batch is run, as in an unbroken run: its makeup moves bfloat16 results.
            written = finished.lines % _BATCH
            rest = islice(items(), finished.lines - written, None)
            batches = iter(lambda: list(islice(rest, _BATCH)), [])
            for lines in workers.map(partial(_score, batch=batch, given=columns.given) for batch in batches):
                lines, written = lines[written:], 0
                file.write("".join(json.dumps(line) + "\n" for line in lines).encode())
                file.flush()
                answered += sum(not line["abstain"] for line in lines)
                advance(len(lines))
    return {"scored": total, "answered": answered}


def _items(detector: Detector, layout: Layout, given: str | None) -> Iterator[_Item]:
    id_columns = [name for name in layout.header.names if name.lower() == "id"]
    detector_id = detector.id
    for row in layout.header.rows:
        question = layout.read(row)
        row_id = next(({"id": cell_text(row.cells[name])} for name in id_columns if name in row.cells), {})
        key = digest(detector.card.id, question.fields, sorted(question.answers), given, *row_id.values())
        yield _Item(question, row_id, key, digest(detector_id, question.extra))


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
    answers = [item.question.columns[given] for item in batch] if given else None
    judgements = detector.ask([item.question.fields for item in batch], answers, explain=False, strict=False)
    lines = []
    for (question, row_id, key, version), judgement in zip(batch, judgements, strict=True):
        unanswered = judgement.p_correct is None and not judgement.answer
        correct = None if unanswered else grade(question.text, judgement.answer, question.answers)
        ours = {"key": key, "version": version, **row_id, **judgement.as_dict(), "correct": correct}
        line = with_extra(ours, {name: cell for name, cell in question.extra.items() if name not in row_id})
        if not question.answers:
            del line["correct"]  # only now, so that the user's own `correct` has one name in every line
        lines.append(line)
    return lines
