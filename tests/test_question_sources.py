"""Compressed files, `datasets` folders, and files that change while they are read."""

import json
import os
import zipfile

import datasets
import pandas as pd
import pyarrow
import pytest

from rivalry import RivalryError
from rivalry.questions import files, rows
from rivalry.questions.files import FileRows
from rivalry.questions.sources import load_questions
from rivalry.questions.table import Columns

TABLE = pd.DataFrame({"question": ["Who wrote Tartuffe?", "Who, else?", "Why?"], "answer": ["Molière", "007", "NA"]})
EXPECTED = [(question, (answer,)) for question, answer in TABLE.to_numpy()]


def read(source, **columns):
    return [(q.text, q.answers) for q in load_questions(source, Columns(**columns)).questions]


def save(table, path):
    if ".json" in path.name:
        table.to_json(path, orient="records", lines=".jsonl" in path.name)
    elif path.suffix == ".parquet":
        table.to_parquet(path)
    elif path.suffix == ".xlsx":
        table.to_excel(path, index=False)
    else:
        table.to_csv(path, index=False, sep="\t" if ".tsv" in path.name else ",")
    return path


@pytest.mark.parametrize("name", ["q.jsonl.gz", "q.csv.bz2", "q.tsv.xz", "q.json.zip", "q.csv.GZ"])
def test_compressed_files(tmp_path, name):
    path = save(TABLE, tmp_path / name)
    assert read(path) == EXPECTED
    whole = path.read_bytes()
    for damaged in (whole[:-12], b"question\nWho?\n"):
        path.write_bytes(damaged)
        with pytest.raises(RivalryError, match=f"Can't read .*{name}"):
            read(path)


def test_zstandard_and_archives(tmp_path, monkeypatch):
    with pyarrow.output_stream(str(tmp_path / "q.csv.zst")) as file:
        file.write(TABLE.to_csv().encode())
    assert read(tmp_path / "q.csv.zst") == EXPECTED
    with zipfile.ZipFile(tmp_path / "q.zip", "w") as archive:
        archive.write(save(TABLE, tmp_path / "q.xlsx"), "set/q.xlsx")
        archive.writestr("__MACOSX/set/._q.xlsx", "")
    assert read(tmp_path / "q.zip") == EXPECTED
    with zipfile.ZipFile(tmp_path / "q.zip", "a") as archive:
        archive.writestr("test.csv", "")
    with pytest.raises(RivalryError, match="holds 2 files"):
        read(tmp_path / "q.zip")
    monkeypatch.setattr(rows, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(RivalryError, match="over the limit"):
        read(save(pd.concat([TABLE] * 1000), tmp_path / "q.csv.gz"))


def test_folders_from_datasets(tmp_path):
    dataset = datasets.Dataset.from_pandas(TABLE)
    dataset.save_to_disk(tmp_path / "shards", num_shards=2)
    datasets.DatasetDict(test=dataset).save_to_disk(tmp_path / "one")
    (both := datasets.DatasetDict(train=dataset, test=dataset)).save_to_disk(tmp_path / "both")
    for source in (tmp_path / "shards", tmp_path / "one", tmp_path / "both" / "test", dataset, TABLE.to_dict("list")):
        assert read(source) == EXPECTED
    for source, cause in [
        (tmp_path / "both", "both.train, .*both.test"),
        (both, "'train', 'test'"),
        (tmp_path, "is a folder"),
    ]:
        with pytest.raises(RivalryError, match=cause):
            read(source)


def test_a_class_is_read_by_its_name(tmp_path):
    cells = {"question": ["Red?", "Blue?"], "choices": [["Venus", "Mars"]] * 2, "answer": [1, 1], "label": [0, 1]}
    dataset = datasets.Dataset.from_dict(cells).cast_column("answer", datasets.ClassLabel(names=["A", "B"]))
    dataset.cast_column("label", datasets.ClassLabel(names=["correct", "wrong"])).to_parquet(tmp_path / "q.parquet")
    found = load_questions(tmp_path / "q.parquet").questions
    assert [(q.answers, json.dumps(q.extra)) for q in found] == [(("Mars", "B"), '{"label": 0}'), ((), '{"label": 1}')]


@pytest.mark.parametrize("name", ["q.csv", "q.jsonl", "q.json", "q.jsonl.gz", "q.parquet", "q.xlsx"])
def test_a_file_that_changes_gives_no_row_of_its_new_version(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "_CHECKED_AT_ONCE", 1)
    passes = FileRows(save(TABLE, tmp_path / name), Columns().is_question)
    reading = iter(passes)
    assert next(reading).cells["answer"] == "Molière"
    save(TABLE[1:], tmp_path / name)
    for each in (reading, iter(passes)):
        with pytest.raises(RivalryError, match="changed while it was read"):
            next(each)


def test_a_text_that_is_replaced_while_it_is_read(tmp_path, monkeypatch):
    path, other = save(TABLE, tmp_path / "q.txt"), save(TABLE[::-1], tmp_path / "other.txt")
    os.utime(other, ns=(0, path.stat().st_mtime_ns))
    monkeypatch.setattr(rows, "check_size", lambda _: other.replace(path))
    with pytest.raises(RivalryError, match="changed while"):
        rows.read_text(path)


@pytest.mark.parametrize(("header", "wanted"), [("question", "0"), ("Frage", "0"), ("question", "Mars")])
def test_a_cell_is_never_taken_for_a_column(tmp_path, header, wanted):
    (tmp_path / "q.csv").write_text(
        f"{header},x,y,answer\nThe red one is,Venus,Mars,1\nThe big one is,Jupiter,Mars,0\nIo is,a,b,1"
    )
    with pytest.raises(RivalryError, match=f"no column '{wanted}'. Its columns are '{header}', 'x'"):
        read(tmp_path / "q.csv", question=wanted)
    (tmp_path / "q.csv").write_text("0,1\nWho?,Ann")
    assert read(tmp_path / "q.csv", question="0", answer="1") == [("Who?", ("Ann",))]


def test_control_characters_in_names_are_spelled_out(tmp_path):
    path = tmp_path / "q\x1b[2J.csv"
    path.write_text("question\x1b,answer\x07\nWho?,Ann")
    with pytest.raises(RivalryError) as refusal:
        read(path, group="none")
    assert str(refusal.value).isprintable() and load_questions(path).describe().isprintable()
