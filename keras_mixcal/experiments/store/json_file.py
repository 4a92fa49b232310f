"""JSON files that state the version of their folder's format."""

import json
from pathlib import Path
from typing import Any

from keras_mixcal.errors import InputError
from keras_mixcal.files import written_whole

FORMAT = 2


def write(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    """Write or replace a file, and return its content, which has the format's version first."""
    content = {"format": FORMAT, **content}
    with written_whole(path) as partial, partial.open("w", encoding="utf-8") as file:
        json.dump(content, file, indent=2, ensure_ascii=False, allow_nan=False)
        file.write("\n")
    return content


def read(path: Path) -> dict[str, Any]:
    """Read a file of a finished folder, in a format that this version knows."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except FileNotFoundError as error:
        raise InputError(
            f"{path.parent} has no {path.name}, so it is not a finished run. Name a folder that "
            "`fit` or `calibrate` wrote."
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not a run's. Restore it.") from error
    if newer:
        raise InputError(f"{path.parent} was written by a later version. Upgrade keras-mixcal.")
    return dict(content)
