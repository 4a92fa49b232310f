"""The kinds of input. Each is one file here, and one row of `INPUT_KINDS` in `table.py`."""
