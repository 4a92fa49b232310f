"""Messages, reviews and documents, which a model takes as the ids of their tokens."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_mixcal.data.groups.texts import TextSearch
from keras_mixcal.data.kinds.written import Written
from keras_mixcal.data.preparation import Preparation
from keras_mixcal.data.tokens import Tokenisation


class Texts(Written):
    """Texts come as files, DataFrames or lists."""

    name = "texts"
    noun = "texts"
    row_word = "text"
    default_encoder = "minilm"
    is_one_text = True
    search = TextSearch

    def sketches(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def preparation_from(self, stored: Mapping[str, Any]) -> Preparation:
        return Tokenisation(**stored)


TEXTS = Texts()
