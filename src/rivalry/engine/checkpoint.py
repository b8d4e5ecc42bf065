"""What is known of a model before its weights are loaded: where it is, its shape, and how to run it."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from transformers import AutoConfig, PreTrainedConfig

from rivalry.errors import RivalryError, first_line
from rivalry.store.digests import digest_files

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_MODEL_FILE = re.compile(r"[^.].*\.(safetensors|model)|pytorch_model.*\.bin|(?!\.).*(config|token|vocab|index).*\.json")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str
    """The Hub commit, or a fingerprint of a local folder's files."""
    config: PreTrainedConfig
    device: str
    dtype: str
    remote_code: bool = False
    """Whether the user allows the model's own Python code to run."""

    @property
    def label(self) -> str:
        """The name without a local folder's path, which a shared page should not show."""
        return Path(self.name).name if Path(self.name).is_absolute() else self.name

    @property
    def depth(self) -> int:
        return self.config.get_text_config().num_hidden_layers

    @property
    def width(self) -> int:
        return self.config.get_text_config().hidden_size

    def check_layer(self, layer: int) -> None:
        if not 0 <= layer < self.depth:
            raise RivalryError(f"{self.name} has no layer {layer}: its layers are 0 to {self.depth - 1}.")


def find_checkpoint(
    model: str | Path, revision: str | None = None, device: str = "auto", dtype: str = "auto", remote_code: bool = False
) -> Checkpoint:
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise RivalryError(f"{folder} has no config.json: give a folder written by save_pretrained().")
        name = str(folder.resolve())
        revision = digest_files(model_files(folder))
    else:
        name = str(model)
        revision = _download_config(name, revision).parent.name
    try:
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=remote_code)
    except Exception as error:  # a damaged or unusual file may raise anything
        raise RivalryError(f"Can't read the config of {name}: {why_not_loaded(error)}") from error
    device = _choose_device(device)
    return Checkpoint(name, revision, config, device, _choose_dtype(dtype, device, config), remote_code)


def model_files(folder: Path) -> list[Path]:
    """Those that make the model what it is, and not the logs and results that gather beside them."""
    return [path for path in folder.iterdir() if _MODEL_FILE.fullmatch(path.name)]


def why_not_loaded(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "it needs its own Python code. If you have read that code and trust it, give --trust-remote-code."
    return textwrap.shorten(f"{error} ({type(error).__name__})", 400)


def _download_config(name: str, revision: str | None) -> Path:
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision))
    except GatedRepoError as error:
        raise RivalryError(
            f"{name} is gated: accept its licence at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN."
        ) from error
    except HFValidationError as error:
        raise RivalryError(f"The model {name} is neither a folder nor a Hugging Face name.") from error
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        raise RivalryError(
            f"The model {name} is not a folder, and could not be downloaded. Check the name and the network. "
            f"If it is gated or private, get access at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN."
        ) from error


def _choose_device(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise RivalryError(f"The device {device} can't be used: {first_line(error)}") from error
    return device


def fast_in_bfloat16(device: str) -> bool:
    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()  # absent from older PyTorch
    return device == "cpu" and any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def _choose_dtype(dtype: str, device: str, config: PreTrainedConfig) -> str:
    if dtype in DTYPES:
        return dtype
    if dtype != "auto":
        raise RivalryError(f"dtype must be auto, {', '.join(DTYPES)}, not {dtype!r}.")
    # Never coarser than the checkpoint: GPT-2's logits lie near -100, where bfloat16 moves in steps of 0.5.
    if config.dtype == torch.bfloat16 and fast_in_bfloat16(device):
        return "bfloat16"
    return "float16" if config.dtype == torch.float16 and device != "cpu" else "float32"
