"""Tables."""

from keras_mixcal.data.kinds.written import Written


class Tables(Written):
    """Tables come as files, DataFrames or lists."""

    name = "tables"
    noun = "columns"


TABLES = Tables()
