"""The options of `rivalry explain`."""

from typing import Annotated

from pydantic import Field

from rivalry.settings.base import Name
from rivalry.settings.model import DEFAULT_MODEL, Dtype, Layers, MachineOptions, SaeIds


class ExplainOptions(MachineOptions):
    model: Name = DEFAULT_MODEL
    """A Hugging Face causal language model: a name or a folder."""
    sae: Name | None = None
    """A SAELens release, a folder of SAEs, or none. By default those of the model's default study, trained once."""
    sae_ids: SaeIds = ()
    """Which SAEs of the release or folder, where it has several for a layer."""
    layers: Layers | None = None
    """Blocks whose output is read, such as 0,8,16 or 0-5. By default the SAE's own, or six spread over the model."""
    dtype: Dtype = "auto"
    """By default float32 on a CPU, and the checkpoint's own on a GPU."""
    question: bool = False
    """The text is a question. Put it into the default prompt, on which a study's SAEs are trained."""
    chat: bool = False
    """The text is a user's turn in the model's chat template."""
    count: Annotated[int, Field(ge=1, le=100)] = 5
    """Features to name for each side."""
