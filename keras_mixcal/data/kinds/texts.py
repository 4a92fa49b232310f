"""Texts."""

from keras_mixcal.data.kinds.written import Written


class Texts(Written):
    """Texts come as files, DataFrames or lists."""

    name = "texts"
    noun = "texts"
    row_word = "text"
    is_one_text = True


TEXTS = Texts()
