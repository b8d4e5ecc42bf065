"""The contest between two answers to any text."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rivalry.answering.candidates import weighed_answers
from rivalry.answering.chat import ends_in_a_thought
from rivalry.answering.contest import contests, given_answers, named_answers
from rivalry.answering.model import Model
from rivalry.engine.devices import choose_device
from rivalry.engine.interventions import whole_number
from rivalry.engine.records import Text
from rivalry.errors import RivalryError, printable
from rivalry.inputs.sae_commands import default_saes
from rivalry.inputs.sae_corpus import spread_layers
from rivalry.results.contest import ContestResult, Continuation
from rivalry.sae.sources import SaeSource
from rivalry.settings.contest import ExplainOptions
from rivalry.settings.model import MachineOptions

_MOST_NAMED = 100
_SPACE_MATTERS = 10


class Contest(ContestResult):
    """Two answers to one text: the lead, its course through the layers, and the features that push for each.

    `print` it in a terminal. A notebook draws it.
    """

    def __repr__(self) -> str:
        from rivalry.report.contest_view import in_terminal

        return printable(in_terminal(self))

    def _repr_html_(self) -> str:
        from rivalry.report.contest_view import in_notebook

        return printable(in_notebook(self))


def explain(
    model: Any, text: Text, saes: Any = None, answers: Sequence[str] | None = None, *, count: int = 5
) -> Contest:
    """The contest between two `answers` to `text`, or between the model's greedy answer and its likeliest rival.

    `model` is a `Model`, or anything that one is made from. `text` and `answers` are taken as they are, so an answer
    mostly starts with a space. `saes` is anything that `load_sae` takes, or a list of such, one for each layer.
    Up to `count` features are named for each side.
    """
    if not 1 <= whole_number(count, "count") <= _MOST_NAMED:
        raise RivalryError(f"count must be 1 to {_MOST_NAMED}, not {count}.")
    if answers is not None and (isinstance(answers, str) or [isinstance(each, str) for each in answers] != [True] * 2):
        raise RivalryError('answers must be two strings, such as (" Canberra", " Sydney").')
    model = model if isinstance(model, Model) else precise_model(model)
    loaded = []
    if saes not in (None, [], (), {}):
        source = saes if isinstance(saes, SaeSource) else SaeSource(saes, model.checkpoint)
        loaded = list(map(source.load, source.ids))
    (prompt,) = model.encode([text], room=2, add_bos=any(sae.needs_bos for sae in loaded))
    if ends_in_a_thought(model, prompt):
        raise RivalryError(
            "The text ends by opening a thought, so no answer follows. Write it out with the thought closed."
        )
    weighed = given_answers(model, prompt, answers) if answers else weighed_answers(model, [prompt])[0]
    if len(weighed) < 2:
        raise RivalryError(f"The model weighed no answer but {weighed[0].text!r}. Name two answers to compare.")
    (found,) = contests(model, [prompt], [weighed], loaded, count)
    notes = _notes(model, prompt, found.answers, named=bool(answers))
    return Contest(**vars(replace(found, text=text if isinstance(text, str) else found.text, notes=notes)))


def explain_as_typed(typed: str, answers: Sequence[str] | None, options: ExplainOptions) -> Contest:
    """The same for a command line, where nobody types the space before an answer."""
    if options.question and options.chat:
        raise RivalryError("Give --question or --chat, not both.")
    if not typed.strip():
        raise RivalryError("Give a text to explain.")
    model = precise_model(options.model, options.device, options.dtype, options.trust_remote_code)
    text: Text = model.render(typed) if options.question else typed.rstrip(" ")
    text = [{"role": "user", "content": typed}] if options.chat else text
    (prompt,) = model.encode([text])  # a text that is too long is refused before any SAE is trained
    answers = answers and (spaced_if_likelier(model, prompt, answers) or answers)
    layers, source = options.layers or (None if options.sae else spread_layers(model.depth)), options.sae
    folder = source or default_saes(options.model_dump(include={"model", "layers", *MachineOptions.model_fields}))
    saes = None if source == "none" else SaeSource(folder, model.checkpoint, layers, options.sae_ids)
    return explain(model, text, saes, answers, count=options.count)


def precise_model(model: Any, device: str = "auto", dtype: str = "auto", trust_remote_code: bool = False) -> Model:
    """One text costs little in float32, and half precision would blur the pushes."""
    if dtype == "auto" and isinstance(model, str | Path) and choose_device(device) == "cpu":
        dtype = "float32"
    return Model(model, dtype=dtype, device=device, trust_remote_code=trust_remote_code)


def spaced_if_likelier(model: Model, prompt: list[int], answers: Sequence[str], factor: float = 1) -> list[str] | None:
    """The answers with a space before them, if that makes them `factor` times as likely."""
    spaced = [each if each[:1].isspace() else f" {each}" for each in answers]
    if spaced == list(answers) or not all(answers):
        return None
    chances = [each.probability for each in named_answers(model, prompt, [*answers, *spaced])]
    return spaced if sum(chances[2:]) > factor * sum(chances[:2]) else None


def _notes(model: Model, prompt: list[int], weighed: list[Continuation], named: bool) -> list[str]:
    shorter, longer = sorted((each.token_ids for each in weighed[:2]), key=len)
    notes = {
        "The model's greedy answer is the less likely of the two, taken whole.": (
            not named and weighed[0].probability < weighed[1].probability
        ),
        "The text ends in a space, which most answers' first token would start with.": model.decode(prompt)[-1:] == " ",
        "These answers are far likelier with a space before them.": (
            named and spaced_if_likelier(model, prompt, [each.text for each in weighed], _SPACE_MATTERS)
        ),
        "One answer is the start of the other, and so can't be less likely. End both with a full stop or a line break.": (
            longer[: len(shorter)] == shorter
        ),
        f"In {model.checkpoint.dtype}, rounding alone can move a lead by about 0.1. float32 measures smaller pushes.": (
            model.checkpoint.dtype == "bfloat16"
        ),
    }
    return [note for note, applies in notes.items() if applies]
