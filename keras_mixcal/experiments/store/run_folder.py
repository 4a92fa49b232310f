"""A run's folder: claiming one that is free, and writing its files."""

import contextlib
import itertools
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole

FORMAT = 1
DEFAULT_PARENT = Path("runs")

CALIBRATED_ROWS = "calibrated.csv"
CHECKPOINT = "checkpoint.npz"
CLASSES = "classes.csv"
COMPARISON = "comparison.csv"
CONFIG = "config.json"
HISTORY = "history.csv"
LOCK = ".lock"
METRICS = "metrics.json"
MODEL = "model.keras"
PREDICTIONS = "predictions.npz"
REPORT = "report.html"
_FILES = (
    *(CALIBRATED_ROWS, CHECKPOINT, CLASSES, COMPARISON, HISTORY, METRICS, MODEL, PREDICTIONS),
    *(REPORT, CONFIG, LOCK),
)


def check_destination(out: Path | None) -> None:
    """Raise if a run could not be written to `out`, or under `runs/`. Nothing is left behind."""
    folder = DEFAULT_PARENT if out is None else out
    try:
        if out is not None and out.is_dir() and any(out.iterdir()):
            raise _taken(out)
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise _unwritable(folder, error) from error


def claim_folder(out: Path | None, label: str, config: dict[str, Any]) -> Path:
    """Write `config.json` into `out`, or into the first free `runs/<label>`, `runs/<label>-2`…

    The file is created exclusively, so two runs that start together never share a folder.
    """
    check_destination(out)
    for folder in default_folders(label) if out is None else [out]:
        try:
            folder.mkdir(parents=True, exist_ok=out is not None)
            write_json(folder / CONFIG, config)
        except FileExistsError:
            continue
        except OSError as error:
            raise _unwritable(folder, error) from error
        return folder
    raise _taken(folder)


@contextlib.contextmanager
def new_folder(out: Path | None, label: str, config: dict[str, Any]) -> Iterator[Path]:
    """Yield a claimed folder, which is given up again if the block fails."""
    existed = out is not None and out.exists()
    folder = claim_folder(out, label, config)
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


def default_folders(label: str) -> Iterator[Path]:
    """Yield `runs/<label>`, `runs/<label>-2` and so on."""
    label = re.sub(r"[^\w.-]+", "_", label)
    return (DEFAULT_PARENT / (label if n == 1 else f"{label}-{n}") for n in itertools.count(1))


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The lock ends with its process, however that ends."""
    lock = filelock.FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(
            f"Another process is working in {folder}. Wait, or choose another --out."
        ) from error
    try:
        yield
    finally:
        lock.release()


def write_json(path: Path, content: dict[str, Any], replace: bool = False) -> None:
    """Write a JSON file, with the format's version first. It must be new, unless to `replace`."""
    if not replace:
        path.touch(exist_ok=False)
    with written_whole(path) as partial, partial.open("w", encoding="utf-8") as file:
        json.dump(
            {"format": FORMAT, **content}, file, indent=2, ensure_ascii=False, allow_nan=False
        )
        file.write("\n")


def read_json(folder: Path, name: str) -> dict[str, Any]:
    """Read a JSON file of a finished folder, in a format that this version knows."""
    try:
        content = json.loads((folder / name).read_bytes())
        newer = content["format"] > FORMAT
    except FileNotFoundError as error:
        raise InputError(
            f"{folder} has no {name}, so it is not a finished run. Name a folder that `fit` or "
            "`calibrate` wrote."
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / name} is damaged, or is not a run's. Restore it.") from error
    if newer:
        raise InputError(f"{folder} was written by a later version. Upgrade keras-mixcal.")
    return dict(content)


def _taken(folder: Path) -> InputError:
    unfinished = (folder / CONFIG).exists() and not (folder / METRICS).exists()
    return InputError(
        f"{folder} is not empty, and a run never overwrites. Choose another --out"
        + (", or go on with its unfinished run by `fit --resume`." if unfinished else ".")
    )


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.")
