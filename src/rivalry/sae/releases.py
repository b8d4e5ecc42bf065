"""SAELens's list of published SAEs. It is a file in that package, so nothing here downloads until an SAE is read."""

from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

from rivalry.sae.entries import Entry, l0_in_name
from rivalry.sae.hooks import TEMPORAL, Site, refused, site_of_name
from rivalry.sae.parts import Parts, parts_of, without_model_advice

_PROCESSING = "model_from_pretrained_kwargs"


@dataclass(frozen=True)
class Published:
    release: str
    id: str
    repository: str
    path: str
    """Its folder or file in the repository."""
    loader: str
    model: str
    l0: float | None
    page: str | None
    listed_at: int

    @property
    def site(self) -> Site:
        if self.loader == "temporal":
            return TEMPORAL
        if "transcoder" in self.loader:
            return refused("is a transcoder")
        if self.loader == "gemma_2":
            return site_of_gemma_scope(self.repository, self.path)
        return site_of_name(self.path if self.loader == "gemma_3" else self.id)

    @property
    def overrides(self) -> dict[str, Any]:
        """Settings that SAELens lists, and that the SAE's own files lack."""
        return dict(_directory()[self.release].config_overrides or {})

    def entry(self, name: str) -> Entry:
        return Entry(name, self.site, self.download, self.model, self.l0, self.page, listed_at=self.listed_at)

    def download(self) -> Parts:
        from sae_lens import SAE

        with without_model_advice():
            return self.complete(parts_of(SAE.from_pretrained(self.release, self.id), clone=False))

    def complete(self, parts: Parts) -> Parts:
        """With the centring, the rescaling and the model that the list gives it. Doing so twice changes nothing."""
        overrides = self.overrides
        parts = parts.with_metadata(model_name=self.model)
        if _PROCESSING in overrides:
            parts = parts.with_metadata(**{_PROCESSING: overrides[_PROCESSING]})
        parts = Parts(
            parts.config | {key: overrides[key] for key in overrides.keys() & {"normalize_activations"}}, parts.weights
        )
        factor = _directory()[self.release].norm_scaling_factor.get(self.id)
        if factor is None or parts.config.get("normalize_activations") != "expected_average_only_in":
            return parts
        module = parts.build()
        module.fold_activation_norm_scaling_factor(factor)
        return parts_of(module, clone=False)

    def may_be(self, config: dict[str, Any]) -> bool:
        """For the cfg.json of a folder that is named as this SAE's, in one that no longer names the repository."""
        if self.model.replace("-", "_") in self.path:  # as in mistral_7b_layer_8
            return True
        # Anyone's folder may be named after a hook. The published ones are older than SAELens 6, and state no centring.
        states_its_own = "metadata" in config or _PROCESSING in config.keys() & self.overrides.keys()
        return not states_its_own and config.get("model_name") in (self.model, self.model.removesuffix("-small"))


def site_of_gemma_scope(repository: str, path: str) -> Site:
    """These files carry no settings, so the names around them are all that tells what they read."""
    kinds = {"-mlp": "reads an MLP", "-att": "reads attention", "-transcoders": "is a transcoder"}
    return next((refused(what) for kind, what in kinds.items() if kind in repository), site_of_name(path))


@cache
def releases() -> dict[str, list[Published]]:
    pages = {
        (release.repo_id, path): release.neuronpedia_id[name]
        for release in _directory().values()
        for name, path in release.saes_map.items()
        if release.neuronpedia_id[name]
    }
    places = count()
    return {
        title: [
            Published(
                title,
                name,
                release.repo_id,
                path,
                release.conversion_func or "sae_lens",
                release.model,
                release.expected_l0[name] or l0_in_name(path),
                pages.get((release.repo_id, path)),
                next(places),
            )
            for name, path in release.saes_map.items()
        ]
        for title, release in _directory().items()
    }


def all_published() -> list[Published]:
    return [sae for saes in releases().values() for sae in saes]


def _directory() -> dict[str, Any]:
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    return get_pretrained_saes_directory()
