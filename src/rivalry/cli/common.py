"""What the commands share."""

from pathlib import Path
from typing import Any, TextIO

from cyclopts import Parameter

from rivalry.errors import printable
from rivalry.settings.detector import DetectorOptions

FLAT = Parameter(name="*")


def show(*parts: object, sep: str = " ", file: TextIO | None = None) -> None:
    """All output goes through here, since file names, column names and answers may hold terminal escapes."""
    print(printable(sep.join(map(str, parts))), file=file)


def given(options: Any) -> dict[str, Any]:
    """Only what was typed, so that a preset or a TOML file can supply the rest."""
    given = options.model_dump(exclude_unset=True) if options else {}
    if "prompt" in given:
        given["prompt"] = with_line_breaks(given["prompt"])
    return given


def with_line_breaks(typed: str) -> str:
    return typed.replace("\\n", "\n")  # a shell makes a real one hard to type


def load_detector(folder: Path, options: DetectorOptions | None) -> Any:
    from rivalry.results.detector import detector_folder, read_card

    read_card(detector_folder(folder))  # a wrong folder is refused before the slow import
    from rivalry.detector.detector import Detector

    return Detector.load(folder, **(options or DetectorOptions()).model_dump(include=set(DetectorOptions.model_fields)))
