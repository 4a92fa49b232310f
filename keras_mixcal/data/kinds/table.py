"""The table of the kinds of input."""

from keras_mixcal.data.kinds.base import InputKind
from keras_mixcal.data.kinds.images import IMAGES
from keras_mixcal.data.kinds.tables import TABLES
from keras_mixcal.data.kinds.texts import TEXTS
from keras_mixcal.data.kinds.vectors import VECTORS
from keras_mixcal.errors import InputError

INPUT_KINDS = {kind.name: kind for kind in (IMAGES, VECTORS, TEXTS, TABLES)}
# For sequences and whatever else a user's own model takes.
NO_KIND = InputKind()


def kind_of(row_shape: tuple[int | None, ...], stated: str | None = None) -> InputKind:
    """Return the kind that a model or a data set states, or else the one that a row's shape shows.

    No other function tells a kind from a shape.
    """
    if stated is None:
        fitting = (kind for kind in INPUT_KINDS.values() if kind.row_axes == len(row_shape))
        return next(fitting, NO_KIND)
    if stated not in INPUT_KINDS:
        raise InputError(f"This version knows no inputs of the kind {stated!r}. Upgrade it.")
    return INPUT_KINDS[stated]


def kind_of_model(row_shape: tuple[int | None, ...], stated: str | None = None) -> InputKind:
    """Return the kind of input to read for a model.

    A model of no kind is offered images: it may take grey ones without an axis for the channel, or
    state no shape at all.
    """
    kind = kind_of(row_shape, stated)
    return IMAGES if kind is NO_KIND else kind
