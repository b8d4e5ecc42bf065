"""A model's settings on the Hugging Face Hub, and the cause when they can't be had."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from rivalry.errors import RivalryError

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"


def download_config(name: str, revision: str | None) -> Path:
    """That of a model or of an adapter. Its folder is named after the commit."""
    try:
        try:
            return Path(hf_hub_download(name, CONFIG, revision=revision))
        except EntryNotFoundError:
            return Path(hf_hub_download(name, ADAPTER_CONFIG, revision=revision))
    except (HfHubHTTPError, HFValidationError, LocalEntryNotFoundError) as error:
        raise RivalryError(_cause(name, revision, error)) from error


def _cause(name: str, revision: str | None, error: BaseException) -> str:
    if isinstance(error, LocalEntryNotFoundError):  # it stands for any failure of a file that isn't cached
        error = error.__cause__ or error
    log_in = f"at https://huggingface.co/{name}, then run `hf auth login` or set HF_TOKEN."
    status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
    if isinstance(error, HFValidationError):
        return f"The model {name} is neither a folder nor a Hugging Face name."
    if isinstance(error, GatedRepoError):
        return f"{name} is gated: accept its licence {log_in}"
    if isinstance(error, RevisionNotFoundError):
        return f"{name} has no branch, tag or commit {revision!r}. Check the revision."
    if status == 429:
        return f"Can't download {name}: the Hub's rate limit was reached. Wait a few minutes, or set HF_TOKEN."
    if isinstance(error, RepositoryNotFoundError) or status in (401, 403):
        return f"The model {name} is not a folder, and the Hub doesn't show it. If it is private, get access {log_in}"
    if status == 404:
        at = f" at the revision {revision!r}" if revision else ""
        return f"The model {name} is not a folder, and the Hub has no {CONFIG} for it{at}."
    fault = f"the Hub answered with status {status}" if status else "the Hub can't be reached. Check the network"
    return f"The model {name} is not a folder, and could not be downloaded: {fault}."
