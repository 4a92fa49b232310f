"""What a reader is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_mixcal.data.kinds.base import InputForm


@dataclass(frozen=True)
class Request:
    """A user's name for their data, with the arguments of `load_dataset` on how to read it.

    Data that is not `to_train_on` may have any classes and parts. Texts and tables are read in the
    `form` of a model, if one is given.
    """

    name: str
    image_size: int | tuple[int, int] | None = None
    channels: int | None = None
    resized_side: int = 64
    bit_depth: int | None = None
    crop: bool = False
    class_level: int | None = None
    label_column: str | None = None
    group_by: str = "auto"
    to_train_on: bool = True
    drop_columns: Sequence[str] | None = None
    form: InputForm | None = None
    by: str | None = None
    labels: Sequence[str] | None = None

    @property
    def path(self) -> Path:
        """The file or folder of that name."""
        return Path(self.name)

    @property
    def size(self) -> tuple[int, int] | None:
        """The `image_size` as a height and a width."""
        size = self.image_size
        return (size, size) if isinstance(size, int) else size
