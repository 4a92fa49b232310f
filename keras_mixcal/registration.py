"""Registers this package's classes with Keras, without being the one to load Keras.

Loading Keras takes seconds, and the mathematics has no use for it. But a `.keras` file opens only
if its classes are registered, so they are imported as soon as anybody has imported Keras.
"""

import copy
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGES_WITH_CLASSES = ("layers", "metrics", "training", "inference", "serving", "robustness")


def register_once_keras_is_loaded() -> None:
    """Register the classes now if Keras is loaded, and else when it is."""
    if "keras" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _ImportWatcher())


def _register() -> None:
    for name in _PACKAGES_WITH_CLASSES:
        package = importlib.import_module(f"keras_mixcal.{name}")
        for public in package.__all__:
            getattr(package, public)


class _ImportWatcher:
    """Also waits for our own modules: one that imports Keras is only half there meanwhile."""

    def __init__(self) -> None:
        self._under_way = 0

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name != "keras" and not name.startswith("keras_mixcal."):
            return None
        specs = (finder.find_spec(name, *where) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is None or (loader := spec.loader) is None:
            return spec

        def exec_module(module: ModuleType) -> None:
            self._under_way += 1
            try:
                loader.exec_module(module)
            finally:
                self._under_way -= 1
            if not self._under_way and "keras" in sys.modules and self in sys.meta_path:
                sys.meta_path.remove(self)
                _register()

        spec.loader = copy.copy(loader)
        vars(spec.loader)["exec_module"] = exec_module
        return spec
