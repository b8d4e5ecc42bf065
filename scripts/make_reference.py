"""Write the table of options at the end of docs/reference.md, from their declarations."""

from pathlib import Path

from rivalry.settings import columns, detector, model, study

PAGE = Path(__file__).parents[1] / "docs/reference.md"
HEADER = "| Option | Commands | Default | Range | Meaning |\n|---|---|---|---|---|\n"
COMMANDS = {
    "study": study.Settings,
    "fit": detector.FitOptions,
    "sae train": model.TrainingOptions,
    "sae check": model.SaeOptions,
    "ask": detector.AskOptions,
    "score": detector.ScoreOptions,
    "serve": detector.ServerOptions,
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


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
