"""Finding the SAEs that a finished study used. One is accepted only if it is the very same."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from rivalry.errors import RivalryError
from rivalry.results.run import KEPT_SAES, MANIFEST, Run, reading
from rivalry.results.summary import Manifest
from rivalry.sae.sae import Sae
from rivalry.sae.sources import load_sae
from rivalry.store.files import cache_root, read_record


def find_sae(run: Run, layer: int) -> Sae:
    """Under the run's gate, so that it encodes as the run did."""
    name, problems = run.health(layer)["sae"], []
    for source in _sources(run):
        try:
            sae = load_sae(source, layer, id=None if source == run.folder / KEPT_SAES else name).with_gate(
                run.summary["settings"]["gate"]
            )
        except RivalryError as error:
            problems.append(str(error))
            continue
        if _is_the_runs(sae, run):
            return sae
        problems.insert(0, f"{source} holds another.")
    problem = problems[0] if problems else "The study's copy of it is gone."
    raise RivalryError(f"Can't find the SAE that the study in {run.folder} used at layer {layer}. {problem}")


def _sources(run: Run) -> Iterator[str | Path]:
    if (run.folder / KEPT_SAES).is_dir():
        yield run.folder / KEPT_SAES
    elif run.summary["sae"]["trained_here"]:  # format 1 kept no copy
        yield from sorted(cache_root().glob("saes/*"))
    else:
        with reading(run.folder):
            manifest = read_record(run.folder / MANIFEST, Manifest)
        given = str(manifest["settings"]["sae"])
        # A relative path started from the working directory, which is most often above the run folder.
        nearby = [base / given for base in run.folder.absolute().parents if (base / given).exists()]
        if source := manifest.get("sae_source", given):  # SAEs that were given as objects have none
            yield from nearby
            yield source


def _is_the_runs(sae: Sae, run: Run) -> bool:
    if fingerprints := run.summary["sae"].get("fingerprints"):
        return sae.fingerprint == fingerprints[str(sae.layer)]
    # Format 1 has no fingerprint of one SAE, so it must give the stored features of the stored states.
    place, features = run.summary["settings"]["layers"].index(sae.layer), run.features(sae.layer)
    shard = run.folder / "stages/answers-0000000/arrays.safetensors"
    if not shard.is_file():
        return sae.n_features == features.shape[1] and not run.summary["sae"]["trained_here"]
    with reading(run.folder):
        states = load_file(shard)["states"][:, place]
    if (sae.n_features, sae.width) != (features.shape[1], states.shape[1]):
        return False
    expected = features[: len(states)].toarray()
    return bool(np.linalg.norm(sae.encode(states) - expected) <= 0.01 * np.linalg.norm(expected))
