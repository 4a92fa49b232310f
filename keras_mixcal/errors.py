"""The errors and warnings that callers may want to tell from others."""


class InputError(ValueError):
    """The data or a setting cannot be used. The message names the cause and the way out."""


class NonFiniteLossError(FloatingPointError):
    """The training loss became NaN or infinite."""


class CalibrationWarning(UserWarning):
    """The held-out rows do not determine a useful calibrator."""
