"""Which block's output an SAE reads, from its hook point or its name."""

import re
from typing import NamedTuple

_BLOCK = re.compile(r"blocks\.(\d+)\.hook_(resid_pre|resid_post|in|out)|(?:[\w.]+\.)?(?:layers|h)\.(\d+)(?:\.output)?")
_OTHER_SITES = {
    "is a transcoder": r"transcoder|\bclt\b",
    "reads an MLP": r"\d[./_](hook_)?mlp|hook_mlp|mlp_out|^l\d+m_",
    "reads attention": r"\d[./_](hook_)?(attn|self_attn|attention)|hook_(attn|z)|attn_out|^l\d+a_",
    "reads the middle of a block": r"resid_mid",
    "reads the embedding": r"embed",
}
_NOT_RESIDUAL = "not a block's output in the residual stream"


class Site(NamedTuple):
    """A layer, or why the SAE can't be used. With neither, nothing says what it reads."""

    layer: int | None = None
    refusal: str | None = None


def refused(what: str) -> Site:
    return Site(refusal=f"it {what}, {_NOT_RESIDUAL}" if what.startswith("reads") else f"it {what}")


def site_of_hook(hook: str | None) -> Site:
    if not hook:
        return Site()
    if (match := _BLOCK.fullmatch(hook)) is None:
        return refused(f"reads {hook}")
    return _output_of(int(match[1] or match[3]) - (match[2] in ("resid_pre", "in")))


def site_of_name(name: str) -> Site:
    """For a release's id or a folder's name, such as layer_12/width_16k, h.5 or l7r_8x."""
    for what, pattern in _OTHER_SITES.items():
        if re.search(pattern, name):
            return refused(what)
    numbers = re.findall(r"(?:\blayers?|_layer|\bblocks|^h|\.h|^l)[._-]?(\d+)", name)
    return _output_of(int(numbers[-1]) - ("resid_pre" in name)) if numbers else Site()


def site_of_config(config: dict) -> Site:
    """For a cfg.json of any version of SAELens."""
    fields = config | config.get("metadata", {})
    architecture = fields.get("architecture", "standard")
    if "transcoder" in architecture or fields.get("hook_name_out"):
        return refused("is a transcoder")
    if architecture == "temporal":
        return TEMPORAL
    return site_of_hook(fields.get("hook_name") or fields.get("hook_point"))


def _output_of(layer: int) -> Site:
    return Site(layer) if layer >= 0 else refused("reads the embedding")


TEMPORAL = refused("is a temporal SAE, whose features depend on the whole sequence and not on one state")
