"""Where questions come from: the built-in set, PopQA on the Hub, a file, or Python."""

from pathlib import Path
from typing import Any

from rivalry.errors import RivalryError
from rivalry.questions import conflicts
from rivalry.questions.files import FileRows
from rivalry.questions.merging import QuestionSet, to_questions
from rivalry.questions.records import rows_from_python
from rivalry.questions.rows import check_size
from rivalry.questions.table import Columns

FACTS = Path(__file__).with_name("facts.jsonl")
BUILT_IN = ("facts", "popqa", conflicts.NAME)


def load_questions(source: Any, columns: Columns | None = None) -> QuestionSet:
    """From `facts`, `conflicts`, `popqa`, a path, or questions in Python."""
    columns = columns or Columns()
    if not isinstance(source, str | Path):
        return to_questions("questions", rows_from_python(source, columns.is_question), columns)
    if source == conflicts.NAME:
        return conflicts.make_conflicts(FileRows(FACTS, Columns().is_question), columns)
    if source == "facts":
        name, path = source, FACTS
    elif source == "popqa":
        name, path = source, _download_popqa()
    else:
        name, path = Path(source).name, Path(source).expanduser()
    rows = FileRows(path, columns.is_question)
    check_size(*rows.files)
    return to_questions(name, rows, columns)


def _download_popqa() -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    try:
        return Path(hf_hub_download("akariasai/PopQA", "test.tsv", repo_type="dataset"))
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        raise RivalryError(
            "Can't download PopQA. Check the network, or save test.tsv from "
            "https://huggingface.co/datasets/akariasai/PopQA and give its path to --questions."
        ) from error
