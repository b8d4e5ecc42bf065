"""What is explored: a model and its SAEs, and perhaps the study that they come from."""

from dataclasses import dataclass, field
from pathlib import Path

from rivalry import progress
from rivalry.answering.model import Model
from rivalry.api.stored_study import Study, load_study
from rivalry.engine.checkpoint import find_checkpoint
from rivalry.engine.devices import choose_device
from rivalry.errors import RivalryError
from rivalry.inputs.sae_commands import default_saes
from rivalry.inputs.sae_corpus import spread_layers
from rivalry.results.run import MANIFEST, reading
from rivalry.results.summary import Manifest
from rivalry.sae.sae import Sae
from rivalry.sae.sources import SaeSource
from rivalry.settings.explore import ExploreOptions
from rivalry.settings.model import MachineOptions
from rivalry.store.files import read_record


@dataclass(frozen=True, eq=False)
class Subject:
    model: Model
    saes: dict[int, Sae]
    loading: list[str]
    """Lines of Python that give `model`, `saes` and any `study`."""
    study: Study | None = None
    neuronpedia: dict[int, str | None] = field(default_factory=dict)
    """By layer, the address under which its features have pages."""


def load_subject(run: Path | None, options: ExploreOptions) -> Subject:
    if options.question and options.chat:
        raise RivalryError("Give --question or --chat, not both.")
    return _of_study(load_study(run), options) if run else _of_options(options)


def _of_options(options: ExploreOptions) -> Subject:
    progress.note(f"Loading {options.model}.")
    model = Model(
        options.model, dtype=_dtype(options), device=options.device, trust_remote_code=options.trust_remote_code
    )
    if options.sae == "none":
        return Subject(model, {}, [_model_line(model), "saes = {}"])
    layers = options.layers or (None if options.sae else spread_layers(model.depth))
    place = options.sae or default_saes(options.model_dump(include={"model", "layers", *MachineOptions.model_fields}))
    source = SaeSource(place, model.checkpoint, layers, options.sae_ids)
    name = str(path.absolute() if (path := Path(place).expanduser()).exists() else place)
    loading = [
        f"ids = {source.ids!r}",
        f"saes = {{layer: rivalry.load_sae({name!r}, layer, id=ids[layer]) for layer in ids}}",
    ]
    saes = {layer: source.load(layer) for layer in source.ids}
    pages = {layer: source.neuronpedia_page(layer) for layer in saes}
    return Subject(model, saes, [_model_line(model), *loading], neuronpedia=pages)


def _of_study(study: Study, options: ExploreOptions) -> Subject:
    if options.sae or options.sae_ids:
        raise RivalryError("A run brings its own SAEs. Leave out --sae and --sae-ids, or leave out the run.")
    model, layers = _model_of(study, options), list(options.layers or study.summary["settings"]["layers"])
    saes = {layer: study.sae(layer).to(model.checkpoint.device) for layer in layers}
    loading = [
        _model_line(model),
        f"study = rivalry.load_study({str(study.folder.absolute())!r})",
        f"saes = {{layer: study.sae(layer) for layer in {layers}}}",
    ]
    listed = study.tables["features"].dropna(subset="neuronpedia").itertuples() if "features" in study.tables else ()
    return Subject(model, saes, loading, study, {row.layer: row.neuronpedia.rpartition("/")[0] for row in listed})


def _model_of(study: Study, options: ExploreOptions) -> Model:
    """Any other model would make the study's features mean nothing."""
    stored, settings = study.summary["model"], study.summary["settings"]
    with reading(study.folder):
        name = str(read_record(study.folder / MANIFEST, Manifest)["settings"]["model"])
    # A relative path started from the working directory, which is most often above the run folder.
    name = next((str(base / name) for base in study.folder.absolute().parents if (base / name).is_dir()), name)
    name = options.model if "model" in options.model_fields_set else name
    progress.note(f"Loading {name}.")
    try:
        checkpoint = find_checkpoint(
            name, stored["revision"], options.device, _dtype(options), options.trust_remote_code
        )
    except RivalryError as error:
        raise RivalryError(f"{error} If the study's model has moved, say where it is with --model.") from error
    if study.summary["format"] > 1 and checkpoint.revision != stored["revision"]:
        raise RivalryError(f"{name} is not the model of the study in {study.folder}, which was {stored['name']}.")
    return Model(checkpoint, settings["prompt"])


def _dtype(options: ExploreOptions) -> str:
    """One text costs little in float32, and half precision would blur the pushes."""
    return "float32" if options.dtype == "auto" and choose_device(options.device) == "cpu" else options.dtype


def _model_line(model: Model) -> str:
    checkpoint = model.checkpoint
    options = {"dtype": checkpoint.dtype, "revision": checkpoint.commit, "trust_remote_code": checkpoint.remote_code}
    arguments = [repr(checkpoint.name), *(f"{name}={value!r}" for name, value in options.items() if value)]
    return f"model = rivalry.Model({', '.join(arguments)})"
