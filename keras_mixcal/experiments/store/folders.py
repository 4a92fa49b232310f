"""A run's folder: claiming one that is free, locking it, and giving it up."""

import contextlib
import itertools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import (
    checkpoint,
    config,
    evidence,
    history,
    model,
    predictions,
    questions,
    rows,
)
from keras_mixcal.files import PARTIAL

DEFAULT_PARENT = Path("runs")
LOCK = ".lock"

_RESULTS = (checkpoint.NAME, model.NAME, evidence.METRICS)
_FILES = (
    *(*_RESULTS, history.NAME, rows.NAME, predictions.NAME, predictions.TABLE),
    *(evidence.CLASSES, evidence.COMPARISON, evidence.REPORT, config.NAME, LOCK),
    *(evidence.MONITOR, evidence.AUDIT, evidence.AUDIT_TABLE, questions.TABLE, questions.PAGE),
)


def check_destination(out: Path | None) -> None:
    """Raise if a run could not be written to `out`, or under `runs/`. Nothing is left behind."""
    folder = DEFAULT_PARENT if out is None else out
    try:
        if out is not None and out.is_dir() and any(out.iterdir()):
            raise _not_empty(out)
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise _unwritable(folder, error) from error


def claim(out: Path | None, label: str, settings: dict[str, Any]) -> Path:
    """Write `config.json` into `out`, or into the first free `runs/<label>`, `runs/<label>-2`…

    The file is created exclusively, so two runs that start together never share a folder.
    """
    check_destination(out)
    for folder in defaults(label) if out is None else [out]:
        try:
            folder.mkdir(parents=True, exist_ok=out is not None)
            (folder / config.NAME).touch(exist_ok=False)
            config.write(folder, settings)
        except FileExistsError:
            continue
        except OSError as error:
            raise _unwritable(folder, error) from error
        return folder
    raise _not_empty(folder)


@contextlib.contextmanager
def new(out: Path | None, label: str, settings: dict[str, Any]) -> Iterator[Path]:
    """Yield a claimed folder, which is given up again if the block fails."""
    existed = out is not None and out.exists()
    folder = claim(out, label, settings)
    try:
        yield folder
    except BaseException:
        give_up(folder, keep_empty=existed)
        raise


def give_up(folder: Path, keep_empty: bool = False) -> None:
    """Remove the files of a command that failed, so that it can be given again. Others stay."""
    with contextlib.suppress(OSError):
        for name in _FILES:
            (folder / name).unlink(missing_ok=True)
        if not keep_empty:
            folder.rmdir()
            if folder.parent == DEFAULT_PARENT:
                DEFAULT_PARENT.rmdir()  # which fails if other runs are there


def has_results(folder: Path) -> bool:
    """Whether a folder holds anything that took time."""
    return any((folder / name).exists() for name in _RESULTS)


def has_config(folder: Path) -> bool:
    """A run that was stopped as it claimed its folder leaves an empty file."""
    path = folder / config.NAME
    if path.exists() and path.stat().st_size:
        return True
    ours = (config.NAME, LOCK, PARTIAL + config.NAME)
    return path.exists() and any(entry.name not in ours for entry in folder.iterdir())


def defaults(label: str) -> Iterator[Path]:
    """Yield `runs/<label>`, `runs/<label>-2` and so on."""
    label = re.sub(r"[^\w.-]+", "_", label)
    return (DEFAULT_PARENT / (label if n == 1 else f"{label}-{n}") for n in itertools.count(1))


def taken(label: str) -> list[Path]:
    """Return the `defaults` that come before the first free one."""
    return list(itertools.takewhile(Path.exists, defaults(label)))


def locked(folder: Path) -> contextlib.AbstractContextManager[Any]:
    """Keep other processes out of a folder. The lock ends with its process, however that ends."""
    try:
        return filelock.FileLock(folder / LOCK, timeout=0).acquire()
    except filelock.Timeout as error:
        raise InputError(
            f"Another process is working in {folder}. Wait, or choose another `out`."
        ) from error


def _not_empty(folder: Path) -> InputError:
    way_out = "Choose another `out`"
    if (folder / config.NAME).exists() and not evidence.is_finished(folder):
        way_out += ", or go on with its unfinished run by `fit` with `resume`"
    return InputError(f"{folder} is not empty, and a run never overwrites. {way_out}.")


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {folder}: {error.strerror}. Choose another `out`.")
