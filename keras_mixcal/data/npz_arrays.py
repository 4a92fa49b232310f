"""Reads named arrays from an `.npz` file, and never unpickles."""

import contextlib
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from keras_mixcal.calibration.inputs import class_names_or_numbers
from keras_mixcal.data.memory import require_fits_in_memory
from keras_mixcal.errors import InputError

# Splits an array's name into its part, which is "train", "val", "test" or "", and its word.
Naming = Callable[[str], tuple[str, str]]
_ENDINGS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def part_at_the_end(name: str) -> tuple[str, str]:
    """The `Naming` of inputs, as in `x_train`."""
    word, _, ending = name.lower().rpartition("_")
    return (_ENDINGS[ending], word) if word and ending in _ENDINGS else ("", name.lower())


class Archive:
    """Finds a file's arrays by their part and word, and takes at most `limit` bytes of them.

    Attributes:
        names: The part and word of each array's name.
        unused: The names that have not been taken.
    """

    def __init__(
        self, path: Path, naming: Naming = part_at_the_end, limit: int | None = None
    ) -> None:
        self.path = path
        self.naming = naming
        self._limit = limit
        with _opened(path) as archive:
            self._members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
        self.names = {name: naming(name) for name in self._members}
        self.unused = list(self.names)
        self._taken_bytes = 0

    def listing(self) -> str:
        """Return all the names, for a message."""
        return ", ".join(self.names) or "no arrays"

    def named(self, part: str, words: Iterable[str]) -> list[str]:
        """Return the unused names of a part that have one of the words, in the words' order."""
        return [name for word in words for name in self.unused if self.names[name] == (part, word)]

    def part_of_inputs(self) -> str:
        """Return the part that holds new inputs: that of `x`, or else of `x_test` or `x_train`."""
        return next((part for part in ("", "test", "train") if self.named(part, ["x"])), "")

    def read(self, name: str) -> np.ndarray:
        """Return an array, which stays unused. One past the limit is refused before it is read."""
        size = self._taken_bytes + self._members[name].file_size
        way_out = "A random sample of the rows takes less, and so do pixels as uint8."
        require_fits_in_memory(size, str(self.path), way_out, self._limit)
        with _opened(self.path) as archive, archive.open(self._members[name]) as stream:
            try:
                array = np.lib.format.read_array(stream, allow_pickle=False)
            except (ValueError, MemoryError) as error:
                raise InputError(
                    f"{name} is damaged or holds Python objects, which are never unpickled. Save "
                    "plain numbers or text, in rows of one size."
                ) from error
        return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array

    def take(self, name: str) -> np.ndarray:
        """Return an array, which then counts as used."""
        array = self.read(name)
        self.unused.remove(name)
        self._taken_bytes += array.nbytes
        return array

    def take_like(self, name: str) -> np.ndarray | None:
        """Take the one array that has this name in any spelling, if there is one."""
        part, word = self.naming(name)
        spellings = self.named(part, [word])
        if len(spellings) > 1:
            raise InputError(f"{self.path} has two arrays that could be {name}. Keep one.")
        return self.take(spellings[0]) if spellings else None

    def take_class_names(self, name: str = "class_names") -> tuple[str, ...] | None:
        """Take the file's list of classes, if it has one."""
        if (array := self.take_like(name)) is None:
            return None
        names = tuple(map(str, array.ravel()))
        if len(set(names)) < len(names):
            raise InputError(f"{name} has a name twice. Give each class its own.")
        return names


def holds_vectors(path: Path) -> bool:
    """Whether `x_train` is rows × features. Only its header is read."""
    with _opened(path) as archive, contextlib.suppress(ValueError):  # the reader names the fault
        for name in (name for name in archive.namelist() if name.lower() == "x_train.npy"):
            with archive.open(name) as stream:
                np.lib.format.read_magic(stream)
                return len(np.lib.format.read_array_header_1_0(stream)[0]) == 2
    return False


def numbered(num_classes: int) -> tuple[str, ...]:
    """Return the names of classes that have none: "0", "1" and so on."""
    return class_names_or_numbers(None, num_classes)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{path} is not an .npz file, or is cut short. Write it with `numpy.savez`."
        ) from error
