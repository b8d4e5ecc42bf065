"""Scoring a file of any length: a line out for each row in, written a batch at a time, so that it resumes."""

import json
import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from rivalry import progress
from rivalry.detector.detector import Detector
from rivalry.errors import RivalryError
from rivalry.questions.cells import cell_text
from rivalry.questions.files import read_rows
from rivalry.questions.grading import grade
from rivalry.questions.rows import Row
from rivalry.questions.table import Columns, Layout, Question
from rivalry.settings.model import ClusterOptions
from rivalry.store.digests import digest
from rivalry.store.files import claiming
from rivalry.workers.choice import make_workers

_BATCH = 1000

Batch = list[tuple[Question, dict[str, str]]]
"""Questions, each with the file's own id for it, if there is one."""


def score_file(
    detector: Detector, path: Path, out: Path, columns: Columns, cluster: ClusterOptions | None = None
) -> dict[str, int]:
    """Counts of the rows scored and answered. `columns.given` names answers that the file already holds."""
    path, out = path.expanduser(), out.expanduser()
    columns = replace(columns, others=[*detector.other_columns, *filter(None, [columns.given])])
    layout = _layout(path, columns)
    total = sum(map(len, _batches(path, columns, layout)))  # a bad row is then refused before any long work
    build = partial(Detector, detector.folder, detector.card, detector.predictor)
    workers = make_workers(detector.checkpoint, build, cluster or ClusterOptions())
    counts = {"scored": 0, "answered": 0}
    with claiming(out), closing(workers), out.open("a+b") as file, progress.bar("Scoring", total) as advance:

        def count(lines: list[dict[str, Any]]) -> None:
            counts["scored"] += len(lines)
            counts["answered"] += sum(not line["abstain"] for line in lines)
            advance(len(lines))

        file.seek(0)
        batches = _batches(path, columns, layout)
        for batch in batches:
            count(lines := _finished_lines(file, _keys(detector, batch, columns.given), out))
            if len(lines) < len(batch):
                break
        else:
            if file.read(1):
                raise RivalryError(f"{out} has more lines than {path} has questions. Choose another --out.")
            return counts
        # The whole of a half-written batch is run, as in an unbroken run: its makeup moves bfloat16 results.
        written = len(lines)
        for lines in workers.map(partial(_score, batch=own, given=columns.given) for own in chain([batch], batches)):
            file.write("".join(json.dumps(line) + "\n" for line in lines[written:]).encode())
            file.flush()
            count(lines[written:])
            written = 0
    return counts


def _keys(detector: Detector, batch: Batch, given: str | None) -> list[str]:
    return [
        digest(detector.id, question.fields, sorted(question.answers), given, *own_id.values())
        for question, own_id in batch
    ]


def _layout(path: Path, columns: Columns) -> Layout:
    """Objects may differ in their fields, so every row has a say."""
    names = dict.fromkeys(name for row in read_rows(path, columns.is_question) for name in row.cells)
    return Layout(path.name, [Row("", names)] if names else [], columns)


def _batches(path: Path, columns: Columns, layout: Layout) -> Iterator[Batch]:
    rows = read_rows(path, columns.is_question)
    while batch := list(islice(rows, _BATCH)):
        named = ([cell for name, cell in row.cells.items() if name.lower() == "id"] for row in batch)
        ids = ({"id": cell_text(cells[0])} if cells else {} for cells in named)
        yield list(zip(map(layout.read, batch), ids, strict=True))


def _finished_lines(file: BinaryIO, keys: list[str], out: Path) -> list[dict[str, Any]]:
    """The lines that an earlier run wrote for these rows. One that it left unfinished is removed."""
    lines = []
    for wanted in keys:
        line, opening = file.readline(), f'{{"key": "{wanted}"'.encode()
        if not (line.startswith(opening) or opening.startswith(line)):
            raise RivalryError(f"{out} is not this detector's scores of these questions. Choose another --out.")
        if not line.endswith(b"\n"):
            file.truncate(file.seek(-len(line), os.SEEK_END))
            break
        try:
            lines.append(json.loads(line))
        except ValueError as error:
            raise RivalryError(f"{out} has a damaged line, with the key {wanted}. Delete from there on.") from error
    return lines


def _score(detector: Detector, batch: Batch, given: str | None, advance: progress.Advance) -> list[dict[str, Any]]:
    answers = [question.columns[given] for question, _ in batch] if given else None
    judgements = detector.ask([question.fields for question, _ in batch], answers, explain=False, strict=False)
    lines = []
    for key, (question, own_id), judgement in zip(_keys(detector, batch, given), batch, judgements, strict=True):
        unanswered = judgement.p_correct is None and not judgement.answer
        correct = None if unanswered else grade(question.text, judgement.answer, question.answers)
        graded = {"correct": correct} if question.answers else {}
        lines.append({"key": key, **own_id, **judgement.as_dict(), **graded})
    return lines
