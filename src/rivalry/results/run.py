"""A finished study, as it is saved in its folder and read back. This needs no model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from scipy import sparse

from rivalry.errors import RivalryError, first_line, printable
from rivalry.results.summary import LayerHealth, Summary
from rivalry.results.verdict import Verdict
from rivalry.store.files import as_json, read_json, read_record, write_bytes, write_json

MANIFEST = "run.json"
SUMMARY = "summary.json"
QUESTIONS = "questions.parquet"
TABLES = "tables"
FEATURES = "features"
TIMINGS = "timings.json"
KEPT_SAES = "kept-saes"
REPORT = "report.html"
FIGURES = "figures"
LATEX = "verdicts.tex"
METHODS = "methods.txt"
SPREADSHEET = "questions.csv"
CONTENTS = (SUMMARY, QUESTIONS, TABLES, FEATURES, TIMINGS, REPORT, FIGURES, LATEX, METHODS, SPREADSHEET, "stages")
"""The results and the stages beside the manifest."""


@dataclass(frozen=True, eq=False)
class Findings:
    """All that a study found, before it is saved."""

    summary: Summary
    questions: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    features: dict[int, sparse.csr_array]
    seconds: dict[str, float]
    """How long each stage took."""


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The results in a run folder."""

    folder: Path
    summary: Summary
    questions: pd.DataFrame
    tables: dict[str, pd.DataFrame]

    @property
    def verdicts(self) -> list[Verdict]:
        """One for each of the paper's three claims."""
        return self.summary["verdicts"]

    @property
    def named_verdicts(self) -> list[Verdict]:
        """The two on named rivals. A run of format 1 has none."""
        return self.summary["named"]["verdicts"] if "named" in self.summary else []

    @property
    def title(self) -> str:
        """The model and the questions."""
        return printable(f"{Path(self.summary['model']['name']).name} on {self.summary['questions']['name']}")

    def health(self, layer: int) -> LayerHealth:
        """How well one layer's SAE describes the prompts."""
        layers = {health["layer"]: health for health in self.summary["health"]}
        if layer not in layers:
            raise RivalryError(f"The study has no layer {layer!r}. It has {', '.join(map(str, layers))}.")
        return layers[layer]

    def features(self, layer: int) -> sparse.csr_array:
        """The SAE activations [questions, features] at the last prompt token."""
        width = self.health(layer)["width"]
        with reading(self.folder):
            return from_arrays(load_file(self.folder / FEATURES / f"layer_{layer}.safetensors"), width)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The finished study in `folder`."""
        if not (folder / SUMMARY).is_file():
            if (folder / MANIFEST).is_file():
                raise RivalryError(f"The study in {folder} has not finished. Run its command again to resume it.")
            raise RivalryError(f"{folder} is not a run folder: it has no {SUMMARY}.")
        summary = read_record(folder / SUMMARY, Summary)
        with reading(folder):
            tables = {name: pd.read_parquet(folder / TABLES / f"{name}.parquet") for name in summary["tables"]}
            return cls(folder, summary, pd.read_parquet(folder / QUESTIONS), tables)


def save_run(folder: Path, findings: Findings) -> None:
    """The summary is written last, since it marks a finished study."""
    if (folder / SUMMARY).exists() and not _holds(folder / SUMMARY, findings.summary):
        (folder / SUMMARY).unlink()  # or a crash would leave it beside tables that it does not describe
    for layer, matrix in findings.features.items():
        write_bytes(folder / FEATURES / f"layer_{layer}.safetensors", save(to_arrays(matrix)))
    write_bytes(folder / QUESTIONS, findings.questions.to_parquet(index=False))
    for name, table in findings.tables.items():
        write_bytes(folder / TABLES / f"{name}.parquet", table.to_parquet(index=False))
    write_json(folder / TIMINGS, findings.seconds)
    write_json(folder / SUMMARY, findings.summary)


def _holds(path: Path, summary: Summary) -> bool:
    try:
        return read_json(path) == as_json(summary)
    except ValueError:
        return False


def to_arrays(features: sparse.csr_array) -> dict[str, np.ndarray]:
    """A sparse matrix, as safetensors can store it."""
    return {"data": features.data, "indices": features.indices, "indptr": features.indptr}


def from_arrays(arrays: dict[str, np.ndarray], width: int) -> sparse.csr_array:
    """The reverse of `to_arrays`."""
    return sparse.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), (len(arrays["indptr"]) - 1, width))


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Report a file of `folder` that can't be read as damaged."""
    try:
        yield
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise RivalryError(
            f"A file in {folder} is damaged ({first_line(error)}). Run the command that made it again."
        ) from error
