"""Parquet, Arrow, and the folders that `datasets` saves."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from rivalry.errors import RivalryError
from rivalry.questions.cells import ClassLabel
from rivalry.questions.records import object_rows
from rivalry.questions.rows import IsQuestionColumn, Row, open_seekable, read_text

_BATCH = 4096


def read_parquet(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    """A Parquet file's rows."""
    with open_seekable(path) as file:
        table = pyarrow.parquet.ParquetFile(file)
        yield from object_rows(enumerate(_objects(table.iter_batches(_BATCH), table.schema_arrow), 1), "row")


def read_arrow(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    """An Arrow stream's rows, as `datasets` writes them."""
    with open_seekable(path) as file, pyarrow.ipc.open_stream(file) as stream:
        yield from object_rows(enumerate(_objects(stream, stream.schema), 1), "row")


def _objects(batches: Iterable[pyarrow.RecordBatch], schema: pyarrow.Schema) -> Iterator[dict[str, Any]]:
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    classes = {
        column: {number: ClassLabel(number, name) for number, name in enumerate(feature.get("names", ()))}
        for column, feature in features.items()
        if column in schema.names and isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
    for batch in batches:
        for row in batch.to_pylist():
            for column, labels in classes.items():
                row[column] = labels.get(row[column], row[column])
            yield row


def dataset_files(folder: Path) -> list[Path]:
    """The shards of a folder from `save_to_disk`, in order."""
    try:
        if (folder / "state.json").is_file():
            return [folder / shard["filename"] for shard in json.loads(read_text(folder / "state.json"))["_data_files"]]
        if not (folder / "dataset_dict.json").is_file():
            raise RivalryError(f"{folder} is a folder, but not one from save_to_disk. Name a question file in it.")
        splits = [folder / split for split in json.loads(read_text(folder / "dataset_dict.json"))["splits"]]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise RivalryError(f"Can't read {folder}: its list of files is not as save_to_disk writes it.") from error
    if len(splits) != 1 or splits[0].resolve().parent != folder.resolve():
        raise RivalryError(f"{folder} holds several splits. Name one of {', '.join(map(str, splits))}.")
    return dataset_files(splits[0])
