"""Leaves Keras unloaded until it is needed, and registers our classes with it when it is loaded.

It takes seconds, and neither the mathematics nor a table of names has a use for it. But a
`.keras` file opens only if its classes are registered, so they follow as soon as Keras is imported.
"""

import copy
import importlib
import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGES_WITH_CLASSES = ("layers", "metrics", "training", "inference", "serving", "robustness")


def on_demand(name: str) -> Callable[..., Any]:
    """Stand in for a function such as `"models:resnet18"`, imported when it is called."""
    return lambda *args, **kwargs: pkgutil.resolve_name(f"keras_mixcal.{name}")(*args, **kwargs)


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
