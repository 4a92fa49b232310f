"""Warnings are dropped only within their block."""

import warnings

from keras_mixcal.errors import ignoring


def test_blocks_that_overlap_as_those_of_two_threads_do_leave_no_filter_behind():
    first, second = ignoring(UserWarning), ignoring(UserWarning)
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        warnings.warn("dropped", stacklevel=1)
        second.__exit__(None, None, None)
        with ignoring(UserWarning, "PIL"):
            warnings.warn("shown", stacklevel=1)
    assert [str(warning.message) for warning in given] == ["shown"]
