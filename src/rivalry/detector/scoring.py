"""Scoring a file of any length: a line out for each row in, written a batch at a time, so that it resumes."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from rivalry import progress
from rivalry.detector.detector import Detector
from rivalry.digests import digest
from rivalry.errors import RivalryError
from rivalry.questions.files import read_rows
from rivalry.questions.grading import grade
from rivalry.questions.table import Columns, Layout, Question
from rivalry.storage import exclusively

_BATCH = 1000


def score_file(detector: Detector, path: Path, out: Path, columns: Columns) -> dict[str, int]:
    """Counts of the rows scored and answered. `columns.given` names answers that the file already holds."""
    columns = replace(columns, others=[*detector.other_columns, *filter(None, [columns.given])])
    total = sum(map(len, _batches(path, columns)))  # a bad row is then refused before any long work
    counts = {"scored": 0, "answered": 0}
    lock = out.with_name(f".{out.name}.lock")
    with exclusively(lock, out), out.open("a+b") as file, progress.bar("Scoring", total) as advance:
        file.seek(0)
        for batch in _batches(path, columns):
            ids = [digest(detector.id, question.fields, sorted(question.answers), columns.given) for question in batch]
            lines = _finished_lines(file, ids, out)
            if len(lines) < len(batch):
                # The whole batch is run, as in an unbroken run: its makeup moves bfloat16 results.
                new = _score(detector, batch, ids, columns.given)[len(lines) :]
                file.write("".join(json.dumps(line) + "\n" for line in new).encode())
                file.flush()
                lines += new
            counts["scored"] += len(lines)
            counts["answered"] += sum(not line["abstain"] for line in lines)
            advance(len(batch))
        if file.read(1):
            raise RivalryError(f"{out} has more lines than {path} has questions. Choose another --out.")
    return counts


def _batches(path: Path, columns: Columns) -> Iterator[list[Question]]:
    rows = read_rows(path, columns.is_question)
    batch = list(islice(rows, _BATCH))
    while True:
        yield list(map(Layout(path.name, batch, columns).read, batch))
        if not (batch := list(islice(rows, _BATCH))):
            return


def _finished_lines(file: BinaryIO, ids: list[str], out: Path) -> list[dict[str, Any]]:
    """The lines that an earlier run wrote for these rows. One that it left unfinished is removed."""
    lines = []
    for wanted in ids:
        line, opening = file.readline(), f'{{"id": "{wanted}"'.encode()
        if not (line.startswith(opening) or opening.startswith(line)):
            raise RivalryError(f"{out} is not this detector's scores of these questions. Choose another --out.")
        if not line.endswith(b"\n"):
            file.truncate(file.seek(-len(line), os.SEEK_END))
            break
        try:
            lines.append(json.loads(line))
        except ValueError as error:
            raise RivalryError(f"{out} has a damaged line, with the id {wanted}. Delete from there on.") from error
    return lines


def _score(detector: Detector, batch: list[Question], ids: list[str], given: str | None) -> list[dict[str, Any]]:
    answers = [question.columns[given] for question in batch] if given else None
    judgements = detector.ask([question.fields for question in batch], answers, explain=False, strict=False)
    return [
        {"id": own_id}
        | judgement.as_dict()
        | ({"correct": grade(question.text, judgement.answer, question.answers)} if question.answers else {})
        for own_id, question, judgement in zip(ids, batch, judgements, strict=True)
    ]
