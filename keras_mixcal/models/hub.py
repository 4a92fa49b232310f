"""Gets a published model's files, from the Hugging Face hub or a folder."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.numpy
from huggingface_hub import errors

from keras_mixcal.errors import InputError, first_line
from keras_mixcal.files import lack_of_room

WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def names_source(name: str) -> bool:
    """Whether a model's name is a folder, or has the form of a name on the hub."""
    return Path(name).is_dir() or bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name))


def file_of(source: str | Path, file: str) -> Path | None:
    """Return where a file is, or None if the model is known to have none.

    A file that has been downloaded needs no network, and never changes.
    """
    if Path(source).is_dir():
        return Path(source, file) if Path(source, file).is_file() else None
    if cached := cached_file_of(source, file):
        return cached
    try:
        return Path(huggingface_hub.hf_hub_download(str(source), file))
    # Its HTTP library's errors have no common base with its own.
    except Exception as error:
        is_unreached = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not is_unreached:
            return None
        if file != CONFIG_FILE and _status_of(error.__cause__) == 404:  # a mirror says no more
            return None
        # The cache also remembers the files that the hub did not have.
        with contextlib.suppress(OSError, ValueError):
            remembered = huggingface_hub.try_to_load_from_cache(str(source), file)
            if remembered is huggingface_hub._CACHED_NO_EXIST:
                return None
        if code := lack_of_room(error):
            place = f"{file} of {source} in the hub's cache"
            raise OSError(code, os.strerror(code), place) from error
        raise InputError(_why_not(source, file, error)) from error


def cached_file_of(source: str | Path, file: str) -> Path | None:
    """Return where a file of the hub is, if it has been downloaded."""
    with contextlib.suppress(OSError, ValueError):
        return Path(huggingface_hub.hf_hub_download(str(source), file, local_files_only=True))
    return None


def _status_of(answer: object) -> int | None:
    return getattr(getattr(answer, "response", None), "status_code", None)


def _why_not(source: str | Path, file: str, error: Exception) -> str:
    answer = error if hasattr(error, "response") else error.__cause__  # it wraps most of them
    status = _status_of(answer)
    if isinstance(answer, errors.GatedRepoError):
        return (
            f"{source} is a gated repository. Ask for access at https://huggingface.co/{source}, "
            "and log in with `hf auth login`."
        )
    cause, way_out = first_line(error).split(". ")[0][:200], "Check the name."
    if status and not isinstance(answer, errors.RepositoryNotFoundError):
        cause = f"it answers {status} for {file}"
        way_out = "Check your token and proxy." if status in (401, 403, 407) else "Try again later."
    elif file != CONFIG_FILE:
        cause, way_out = f"{cause} ({file})", "Check the connection."
    return (
        f"{source} is no folder, and cannot be had from the Hugging Face hub: {cause}. {way_out} "
        f"To work offline, run `hf download {source} --include '*.json' --include {WEIGHTS_FILE} "
        "--local-dir weights` where there is a network, and name a copy of that folder by `model`."
    )


def read_weights(source: str | Path) -> dict[str, np.ndarray]:
    """Return the arrays by their PyTorch names. Only safetensors are read: nothing is unpickled."""
    path = file_of(source, WEIGHTS_FILE)
    has_shards = any(Path(source).glob("*-of-*.safetensors"))
    if path is None and (has_shards or file_of(source, f"{WEIGHTS_FILE}.index.json")):
        raise InputError(
            f"The weights of {source} are sharded into several files, and only one {WEIGHTS_FILE} "
            "is read. Choose a smaller model, or save it with a larger max_shard_size."
        )
    if path is None:
        raise InputError(
            f"{source} has no {WEIGHTS_FILE}. Name a folder that holds one: .bin and .pth files "
            "are pickles, which are never opened."
        )
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Fetch it again, as float32.") from error


def read_json(source: str | Path, file: str, container: type = dict) -> Any:
    """Return a file's settings, which are none if the model has no such file."""
    path = file_of(source, file)
    try:
        return container(json.loads(path.read_bytes()) if path else ())
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Fetch it again.") from error


@contextlib.contextmanager
def matching_its_config(source: str | Path) -> Iterator[None]:
    """Give the cause if the block misses a weight or a setting, or meets another shape."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, ValueError) as error:
        raise InputError(
            f"The weights of {source} are not those that its {CONFIG_FILE} describes: {error}. "
            "Fetch both again."
        ) from error


def checked_moments(mean: Any, deviation: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return one of each for every channel, or raise a `ValueError`."""
    both = np.array(np.broadcast_arrays(np.ravel(mean), np.ravel(deviation)), float)
    if both.shape[1] not in (1, 3) or not np.isfinite(both).all() or both[1].min() <= 0:
        raise ValueError(f"mean {mean} and std {deviation} do not describe grey or RGB images")
    return tuple(both[0].tolist()), tuple(both[1].tolist())
