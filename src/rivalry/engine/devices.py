"""Which device a model runs on, and in which precision."""

import torch
from transformers import PreTrainedConfig

from rivalry.errors import RivalryError, first_line

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_KINDS = ("cpu", "cuda", "mps")


def choose_device(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if device.partition(":")[0] not in _KINDS:
        raise RivalryError(f"The device {device} can't be used: give cpu, cuda, cuda:N or mps.")
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise RivalryError(f"The device {device} can't be used: {first_line(error)}") from error
    return device


def fast_in_bfloat16(device: str) -> bool:
    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.startswith("mps"):
        return torch.backends.mps.is_macos_or_newer(14, 0)
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()  # absent from older PyTorch
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def choose_dtype(dtype: str, device: str, config: PreTrainedConfig) -> str:
    if dtype in DTYPES:
        return dtype
    if dtype != "auto":
        raise RivalryError(f"dtype must be auto, {', '.join(DTYPES)}, not {dtype!r}.")
    # Never coarser than the checkpoint: GPT-2's logits lie near -100, where bfloat16 moves in steps of 0.5.
    stored = config.dtype or config.get_text_config().dtype
    if stored == torch.bfloat16 and fast_in_bfloat16(device):
        return "bfloat16"
    return "float16" if stored == torch.float16 and not device.startswith("cpu") else "float32"


def dtype_name(dtype: torch.dtype | str) -> str:
    return str(dtype).removeprefix("torch.")
