"""What `score` writes for a file's other columns, and when the file or the threshold has changed."""

import json
import shutil

import pytest

from rivalry import Detector, RivalryError
from rivalry.detector import scoring
from rivalry.questions import files
from rivalry.questions.table import Columns


def write(path, count=24, **cells):
    rows = ({"id": n, "question": f"What is the capital of land {n}?", "n": n} | cells for n in range(count))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def score(detector, path, **columns):
    counts = scoring.score_file(detector, path, path.with_name("scores.jsonl"), Columns(**columns))
    lines = [json.loads(line) for line in path.with_name("scores.jsonl").read_text().splitlines()]
    assert counts == {"scored": len(lines), "answered": sum(not line["abstain"] for line in lines)}
    return lines


def test_the_files_other_columns_come_through(detector, tmp_path):
    line = score(detector, write(tmp_path / "q.jsonl", zip="007", tags=["a"], reason="mine", correct=True))[3]
    theirs = {"id": "3", "n": 3, "zip": "007", "tags": ["a"], "input_reason": "mine", "input_correct": True}
    assert line.items() >= theirs.items() and "correct" not in line
    assert {line["zip"] for line in score(detector, write(tmp_path / "q.jsonl", zip="008"))} == {"008"}


def test_a_new_threshold_gives_new_decisions(detector, tmp_path):
    folder, path = shutil.copytree(detector.folder, tmp_path / "detector"), write(tmp_path / "q.jsonl")
    card = json.loads((folder / "detector.json").read_text())
    path.write_text("".join(json.dumps(f"What is the capital of {land}?") + "\n" for land in ("Peru", "Chad", "Mali")))
    abstains = []
    for threshold in (None, -1e6):
        card["budget"]["threshold"] = threshold
        (folder / "detector.json").write_text(json.dumps(card))
        abstains.append({line["abstain"] for line in score(Detector.load(folder), path)})
    assert abstains[0] == {True} and False in abstains[1]


def test_an_input_that_is_saved_again_leaves_no_spliced_output(detector, tmp_path, monkeypatch):
    monkeypatch.setitem(scoring.BATCHES, "short answers", 8)
    monkeypatch.setattr(files, "_CHECKED_AT_ONCE", 8)
    path, score_batch = write(tmp_path / "q.jsonl", saved="first"), scoring._score

    def save_again(*arguments, **named):
        write(path, saved="second")
        return score_batch(*arguments, **named)

    with monkeypatch.context() as patch, pytest.raises(RivalryError, match="changed while it was read"):
        patch.setattr(scoring, "_score", save_again)
        score(detector, path)
    left = [json.loads(line) for line in (tmp_path / "scores.jsonl").read_text().splitlines()]
    assert [(line["n"], line["saved"]) for line in left] == [(n, "first") for n in range(8)]
    assert [(line["n"], line["saved"]) for line in score(detector, path)] == [(n, "second") for n in range(24)]
