"""The question file's other columns, beside our own."""

import json
from collections.abc import Sequence
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rivalry.questions.table import Question, with_extra


def add_extra_columns(table: pd.DataFrame, questions: Sequence[Question]) -> pd.DataFrame:
    """Row n of `table` is question n. A row that lacks a column is null in it."""
    names = dict.fromkeys(name for question in questions for name in question.extra)
    extra = {name: _column([question.extra.get(name) for question in questions]) for name in names}
    return pd.DataFrame(with_extra(dict(table.items()), extra))


def _column(cells: list[object]) -> pd.Series:
    """The cells as they are, where Parquet can hold them so. A column of mixed kinds or shapes becomes JSON text."""
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(cells)
        pq.write_table(pa.table({"cells": array}), pa.MockOutputStream())
        if array.to_pylist() == cells:
            # NumPy's types have no null, and as floats long ids would lose digits.
            nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()} if array.null_count else {}
            return array.to_pandas(types_mapper=nullable.get)
    return pd.Series([cell if isinstance(cell, str | None) else json.dumps(cell, ensure_ascii=False) for cell in cells])
