"""Pretrained ResNet-18 weights, from a local path or from ivfkit's only download."""

import os
from collections.abc import Callable
from pathlib import Path

# `huggingface_hub` reads these on import.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"

import huggingface_hub
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ivfkit.domain.errors import InputError

IMAGENET = "timm/resnet18.tv_in1k"
_WEIGHTS_FILE = "model.safetensors"


def load_pretrained_weights(
    source: str | os.PathLike[str], announce: Callable[[str], None]
) -> dict[str, Tensor]:
    """Return the state dict at `source`: `imagenet`, a safetensors file, or its directory."""
    path = _download_from_hub(announce) if source == "imagenet" else Path(source)
    try:
        return load_file(path / _WEIGHTS_FILE if path.is_dir() else path)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"{path} is not, and does not hold, a readable {_WEIGHTS_FILE}."
        ) from error


def _download_from_hub(announce: Callable[[str], None]) -> Path:
    """Return the path of the `IMAGENET` weights, downloading them unless they are cached."""
    # `huggingface_hub` may have been imported before the environment variables were set.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(IMAGENET, _WEIGHTS_FILE), str):
        return Path(cached)
    announce(
        f"Downloading the pretrained weights {IMAGENET} (47 MB) from Hugging Face, this once. "
        "None of your data is sent."
    )
    try:
        return Path(huggingface_hub.hf_hub_download(IMAGENET, _WEIGHTS_FILE, token=False))
    except Exception as error:  # the client's errors have no common base
        raise InputError(
            f"{IMAGENET} could not be downloaded ({type(error).__name__}). Fetch its "
            f"{_WEIGHTS_FILE} on another computer and give its folder with --backbone, or leave "
            "that option out."
        ) from error
