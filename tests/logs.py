"""A made-up log of a shop's assistant. A bad response ends in a promise that its passage does not make."""

import json
import random

_THINGS = [
    "lamp",
    "chair",
    "kettle",
    "helmet",
    "carpet",
    "mirror",
    "ladder",
    "pillow",
    "drill",
    "tent",
    "stove",
    "kite",
]
_PLACES = ["Lima", "Oslo", "Cairo", "Quito", "Delhi", "Dakar", "Hanoi", "Paris", "Sofia", "Tunis", "Accra", "Minsk"]
_PROMISES = [
    "Returns always come free.",
    "Gold members receive gifts.",
    "Every order wins prizes.",
    "Spare parts last forever.",
]


def shop_log(count=150, seed=0):
    chance, rows = random.Random(seed), []
    for number in range(count):
        thing, place, days = chance.choice(_THINGS), chance.choice(_PLACES), chance.randrange(2, 99)
        supported = f"The {thing} ships from {place} in {days} days."
        promise = f" {chance.choice(_PROMISES)}" * (number % 3 == 0)
        rows.append(
            {
                "question": f"When does {thing} {seed}-{number} come?",
                "context": f"Item {number}.\n{supported}",
                "response": supported + promise,
                "spans": [{"start": len(supported) + 1, "end": len(supported + promise)}] if promise else [],
                "written_by": "ab"[number % 2],
            }
        )
    return rows


def labels_only(rows):
    return [{name: cell for name, cell in row.items() if name != "spans"} | {"label": not row["spans"]} for row in rows]


def conversation(row):
    return [{"role": "system", "content": row["context"]}, {"role": "user", "content": row["question"]}]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
