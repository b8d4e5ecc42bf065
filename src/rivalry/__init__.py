"""Where a language model's SAE features compete when it is unsure, and whether that matters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rivalry.answering.model import Model as Model
    from rivalry.api.contest import Contest as Contest
    from rivalry.api.contest import explain as explain
    from rivalry.api.detector import evaluate as evaluate
    from rivalry.api.detector import fit_detector as fit_detector
    from rivalry.api.stored_study import Study as Study
    from rivalry.api.stored_study import load_study as load_study
    from rivalry.api.study import run_study as run_study
    from rivalry.api.threshold import set_threshold as set_threshold
    from rivalry.detector.detector import Detector as Detector
    from rivalry.engine.decoding import Stream as Stream
    from rivalry.engine.interventions import Add as Add
    from rivalry.engine.interventions import Clamp as Clamp
    from rivalry.engine.records import Attribution as Attribution
    from rivalry.engine.records import Generation as Generation
    from rivalry.engine.records import Reading as Reading
    from rivalry.engine.records import Request as Request
    from rivalry.errors import RivalryError as RivalryError
    from rivalry.questions.grading import grade as grade
    from rivalry.sae.sae import Sae as Sae
    from rivalry.sae.sources import load_sae as load_sae
    from rivalry.stats.excess import compare_rivalry as compare_rivalry
    from rivalry.stats.measures import population_rivalry as population_rivalry
    from rivalry.stats.measures import prompt_rivalry as prompt_rivalry
    from rivalry.stats.measures import response_entropy as response_entropy
    from rivalry.stats.pairs import rival_pairs as rival_pairs

# Imported on first use: PyTorch and SAELens take seconds to load.
_HOMES = {
    "Add": "engine.interventions",
    "Attribution": "engine.records",
    "Clamp": "engine.interventions",
    "Contest": "api.contest",
    "Detector": "detector.detector",
    "Generation": "engine.records",
    "Model": "answering.model",
    "Reading": "engine.records",
    "Request": "engine.records",
    "RivalryError": "errors",
    "Sae": "sae.sae",
    "Stream": "engine.decoding",
    "Study": "api.stored_study",
    "compare_rivalry": "stats.excess",
    "evaluate": "api.detector",
    "explain": "api.contest",
    "fit_detector": "api.detector",
    "grade": "questions.grading",
    "load_sae": "sae.sources",
    "load_study": "api.stored_study",
    "population_rivalry": "stats.measures",
    "prompt_rivalry": "stats.measures",
    "response_entropy": "stats.measures",
    "rival_pairs": "stats.pairs",
    "run_study": "api.study",
    "set_threshold": "api.threshold",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rivalry' has no attribute {name!r}")
    return getattr(import_module(f"rivalry.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
