"""A method with its options, as a comparison writes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from keras_mixcal.errors import InputError
from keras_mixcal.experiments.fit.methods import METHODS


@dataclass(frozen=True)
class Variant:
    """Such as `mixup:alpha=0.1`, or `mit-a:margin=0:pairing=permutation`."""

    method: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read one from its name."""
        method, *pairs = (part.strip() for part in text.lower().split(":"))
        if method not in METHODS:
            hint = "Options follow a colon, as in mit-a:alpha=2:margin=0. " * ("=" in method)
            raise InputError(f"Unknown method {method!r}. {hint}Choose from: {', '.join(METHODS)}.")
        defaults, options = METHODS[method].options, {}
        for pair in pairs:
            key, _, value = (part.strip() for part in pair.partition("="))
            if key not in defaults:
                has = f"It has: {', '.join(defaults)}." if defaults else "It has none."
                raise InputError(f"The method {method} has no option {key!r}. {has}")
            try:
                if key in options or not value:
                    raise ValueError(pair)
                options[key] = type(defaults[key])(value)
            except ValueError as error:
                raise InputError(
                    f"Cannot read {text!r}. Give {key} one value, such as {key}={defaults[key]}."
                ) from error
        return cls(method, options)

    def __str__(self) -> str:
        options = (
            f":{k}={v:g}" if isinstance(v, float) else f":{k}={v}" for k, v in self.options.items()
        )
        return self.method + "".join(options)
