"""Gets a published model's files, from the Hugging Face hub or a folder."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from keras_mixcal.errors import InputError, first_line

WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"


def names_source(name: str) -> bool:
    """Whether a model's name is a folder, or has the form of a name on the hub."""
    return Path(name).is_dir() or bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name))


def file_of(source: str | Path, file: str) -> Path:
    """Return where a file is. One that has been downloaded needs no network, and never changes."""
    if Path(source).is_dir():
        return Path(source) / file
    from huggingface_hub import hf_hub_download

    with contextlib.suppress(OSError, ValueError):
        return Path(hf_hub_download(str(source), file, local_files_only=True))
    try:
        return Path(hf_hub_download(str(source), file))
    # Its HTTP library's errors have no common base with its own.
    except Exception as error:
        raise InputError(
            f"{source} is no folder, and cannot be had from the Hugging Face hub: "
            f"{first_line(error).split('. ')[0][:200]}. Check the name. To work offline, run "
            f"`hf download {source} --include '*.json' --include {WEIGHTS_FILE} --local-dir "
            "weights` where there is a network, and name a copy of that folder by `model`."
        ) from error


def read_weights(source: str | Path) -> Mapping[str, np.ndarray]:
    """Return the arrays by their PyTorch names. Only safetensors are read: nothing is unpickled."""
    path = file_of(source, WEIGHTS_FILE)
    import safetensors.numpy

    try:
        return dict(safetensors.numpy.load_file(path))
    except FileNotFoundError as error:
        raise InputError(
            f"{source} has no {WEIGHTS_FILE}. Name a folder that holds one: .bin and .pth files "
            "are pickles, which are never opened."
        ) from error
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Fetch it again, as float32.") from error
