"""The encoder of a table, which has no network: its code is learned with the heads."""

from typing import Self

import keras
import numpy as np
from keras import layers, ops

from keras_mixcal.data import Dataset, Split
from keras_mixcal.data.column_code import Code, describing_code
from keras_mixcal.data.column_rules import GAP, Date
from keras_mixcal.data.kinds.tables import TABLES
from keras_mixcal.data.table_preparation import TablePreparation
from keras_mixcal.errors import InputError, count_of
from keras_mixcal.models.backbone import Backbone, standardiser
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.serving.backbone_cut import BACKBONE
from keras_mixcal.tensor_types import Tensor


class TableColumns(Backbone):
    """The row of `ENCODERS` for tables."""

    prefers_frozen = True

    def claims_its_name(self) -> bool:
        return self.model == TABLES.default_encoder

    @property
    def can_be_frozen(self) -> bool:
        return True

    def fitted_to(self, images: Dataset, side: int | None) -> Self:
        if images.kind is not TABLES:
            raise InputError(f"The model {self.model} is for tables. Leave out `model`.")
        return self

    def reading(self, dataset: Dataset) -> list[str]:
        return preparation_for(dataset).reading(dataset.all_rows().inputs)

    def encoder(self, images: Dataset) -> "TableEncoder":
        return TableEncoder(preparation_for(images), images.train)


def preparation_for(dataset: Dataset) -> TablePreparation:
    """Settle how each column is read, or refuse a cell that does not fit its column."""
    rows, train = dataset.all_rows(), dataset.train
    names = dataset.column_names or [f"x{at}" for at in range(rows.inputs.shape[1])]
    without_copies = np.unique(train.equal_rows(), return_index=True)[1]
    preparation = TablePreparation.of(names, rows.inputs, train.inputs[without_copies])
    if faults := preparation.faults(rows.inputs):
        first = min(faults)
        where = first if rows.names is None else rows.names[first]
        raise InputError(
            f"{count_of(len(faults), 'row')} cannot be read. In the row {where}, {faults[first]}. "
            "Correct or empty such cells, or leave the column out by `drop_columns`."
        )
    if not preparation.roles:
        raise InputError(
            "No column has anything to learn from: each is constant, or has no value that "
            "several rows share. Add rows or columns."
        )
    return preparation


class TableEncoder(Encoder):
    """Gives a row's `describing_code` as the main features, and then its prepared values."""

    preparation: TablePreparation

    def __init__(self, preparation: TablePreparation, learned: Split) -> None:
        roles = []
        for column in preparation.columns:
            # New rows have later dates, and are not unknown for that.
            is_date = isinstance(column, Date)
            roles += [role if role == GAP or not is_date else "" for role in column.roles]
        self._code = describing_code(preparation(learned.inputs), roles)
        values = keras.Input((len(roles),), name="rows")
        features = layers.Concatenate(dtype="float32")([coded(values, self._code), values])
        model = keras.Model(values, features, name=BACKBONE)
        preparation = preparation.known_from(learned.inputs, learned.units())
        super().__init__(model, len(self._code.sources), preparation)
        self.roles = [""] * len(self._code.sources) + preparation.roles

    def outputs(self, rows: Split) -> np.ndarray:
        values = self.preparation(rows.inputs)
        return np.hstack([self._code(values), values])


def coded(x: Tensor, code: Code) -> Tensor:
    """Return the units of a code from stock layers."""
    sources, gaps = (ops.take(x, at.tolist(), axis=1) for at in (code.sources, code.gaps))
    values = layers.Add(dtype="float32")([sources, _times(code.fills)(gaps)])
    # The start comes off first, or a large number would lose its last digits.
    values = standardiser(code.starts, np.ones_like(code.starts), name=None)(values)
    heights = layers.ReLU(max_value=2, dtype="float32")(_times(code.slopes)(values))
    beyond = layers.Rescaling(code.falls.tolist(), -1, dtype="float32")(heights)
    risen, fallen = (layers.ReLU(max_value=1, dtype="float32")(y) for y in (heights, beyond))
    return layers.Subtract(dtype="float32")([risen, fallen])


def _times(factors: np.ndarray) -> keras.Layer:
    return layers.Rescaling(factors.tolist(), dtype="float32")
