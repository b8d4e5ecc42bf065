"""A finished study, as it is read back from its folder. This needs no model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from rivalry.errors import RivalryError, first_line
from rivalry.storage import read_manifest

MANIFEST = "run.json"
SUMMARY = "summary.json"
QUESTIONS = "questions.parquet"
TABLES = "tables"
REPORT = "report.html"


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    folder: Path
    summary: dict[str, Any]
    questions: pd.DataFrame
    tables: dict[str, pd.DataFrame]

    @property
    def verdicts(self) -> list[dict[str, Any]]:
        return self.summary["verdicts"]

    @property
    def title(self) -> str:
        return f"{self.summary['model']['name']} on {self.summary['questions']['name']}"

    def __repr__(self) -> str:
        return f"<Study of {self.title} in {self.folder}>"


def load_study(folder: str | Path) -> Study:
    folder = Path(folder).expanduser()
    if not (folder / SUMMARY).is_file():
        if (folder / MANIFEST).is_file():
            raise RivalryError(f"The study in {folder} has not finished. Run its command again to resume it.")
        raise RivalryError(f"{folder} is not a run folder: it has no {SUMMARY}.")
    summary = read_manifest(folder / SUMMARY)
    try:
        tables = {name: pd.read_parquet(folder / TABLES / f"{name}.parquet") for name in summary["tables"]}
        return Study(folder, summary, pd.read_parquet(folder / QUESTIONS), tables)
    except (OSError, ValueError) as error:
        raise RivalryError(
            f"A table in {folder} is damaged ({first_line(error)}). Run the study's command again to rebuild it."
        ) from error
