"""From the options' declarations, write the table in docs/reference.md, and the types that editors complete."""

import json
from pathlib import Path
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from rivalry.settings import columns, contest, detector, explore, fit, model, server, study

PAGE = Path(__file__).parents[1] / "docs/reference.md"
TYPES = Path(__file__).parents[1] / "src/rivalry/api/options.py"
HEADER = "| Option | Commands | Default | Range | Meaning |\n|---|---|---|---|---|\n"
COMMANDS = {
    "study": study.Settings,
    "explain": contest.ExplainOptions,
    "explore": explore.ExploreOptions,
    "fit": fit.FitOptions,
    "sae train": model.TrainingOptions,
    "sae check": model.SaeOptions,
    "ask": detector.AskOptions,
    "score": detector.ScoreOptions,
    "evaluate": detector.ScoreOptions,
    "threshold": detector.ThresholdOptions,
    "serve": server.ServerOptions,
    "questions": columns.ColumnOptions,
}


def shown(default):
    if isinstance(default, tuple):
        return ",".join(f"{each:g}" for each in default)
    return default if type(default) in (int, float, str) and "\n" not in str(default) else ""


def limits(schema):
    """The range of a number, or of each number in a list, from its JSON schema."""
    if inner := schema.get("items") or schema.get("anyOf", [None])[0]:
        return limits(inner)
    low = f"{schema['minimum']:,}" if "minimum" in schema else f"above {schema.get('exclusiveMinimum')}"
    high = f"{schema['maximum']:,}" if "maximum" in schema else f"below {schema.get('exclusiveMaximum')}"
    return f"{low} to {high}" if schema.get("type") in ("integer", "number") else ""


def page():
    users = {}
    for command, options in COMMANDS.items():
        schemas = options.model_json_schema()["properties"]
        for name, field in options.model_fields.items():
            cells = f"{shown(field.default)} | {limits(schemas[name])} | {field.description}"
            users.setdefault((name.replace("_", "-"), cells), []).append(command)
    rows = (f"| `--{name}` | {', '.join(commands)} | {cells} |\n" for (name, cells), commands in users.items())
    return PAGE.read_text(encoding="utf-8").partition(HEADER)[0] + HEADER + "".join(rows)


def spelled(kind):
    """A field's type, as a caller may give it."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return spelled(arguments[0])
    if origin in (Union, UnionType):
        return " | ".join(map(spelled, arguments))
    if origin is Literal:
        return f"Literal[{', '.join(map(json.dumps, arguments))}]"
    if origin is tuple:
        return f"Sequence[{spelled(arguments[0])}] | str".replace("Sequence[str] | str", "Sequence[str]")
    return {Path: "str | Path", type(None): "None"}.get(kind, kind.__name__)


def typed_dict(name, base, docstring, fields):
    lines = [f"class {name}({base}, total=False):", f'    """{docstring}"""', ""]
    for option, field in fields.items():
        kind = {"model": "Any", "sae": "Any", "questions": "Any", "ray": "str | bool | None"}.get(option)
        lines += [f"    {option}: {kind or spelled(field.annotation)}", f'    """{field.description}"""']
    return "\n".join(lines) + "\n"


def types():
    of_study, of_fit = study.Settings.model_fields, fit.FitOptions.model_fields
    shared = {name: field for name, field in of_study.items() if name in of_fit and name != "out"}
    return "\n\n".join(
        [
            '"""The options as types, which editors complete. scripts/make_reference.py writes this file."""\n\n'
            "from collections.abc import Sequence\nfrom pathlib import Path\nfrom typing import Any, Literal, TypedDict\n",
            typed_dict("_Shared", "TypedDict", "What a study and a fit both take.", shared),
            *(
                typed_dict(name, "_Shared", f"Those of `{call}`.", {n: f for n, f in fields.items() if n not in shared})
                for name, call, fields in (
                    ("StudyOptions", "run_study", of_study),
                    ("DetectorFitOptions", "fit_detector", of_fit),
                )
            ),
        ]
    )


if __name__ == "__main__":
    TYPES.write_text(types(), encoding="utf-8")
    PAGE.write_text(page(), encoding="utf-8")
