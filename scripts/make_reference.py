"""Write the table of options at the end of docs/reference.md, from their declarations."""

from pathlib import Path

from rivalry.settings import columns, detector, model, study

PAGE = Path(__file__).parents[1] / "docs/reference.md"
HEADER = "| Option | Commands | Default | Meaning |\n|---|---|---|---|\n"
COMMANDS = {
    "study": study.Settings,
    "fit": detector.FitOptions,
    "sae train": model.TrainingOptions,
    "sae check": model.SaeOptions,
    "ask": detector.DetectorOptions,
    "score": detector.ScoreOptions,
    "serve": detector.ServerOptions,
    "questions": columns.ColumnOptions,
}


def shown(default):
    if isinstance(default, tuple):
        return ",".join(f"{each:g}" for each in default)
    return default if type(default) in (int, float, str) and "\n" not in str(default) else ""


def page():
    users = {}
    for command, options in COMMANDS.items():
        options.model_rebuild()
        for name, field in options.model_fields.items():
            users.setdefault((name.replace("_", "-"), shown(field.default), field.description), []).append(command)
    rows = (f"| `--{name}` | {', '.join(own)} | {default} | {text} |\n" for (name, default, text), own in users.items())
    return PAGE.read_text(encoding="utf-8").partition(HEADER)[0] + HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
