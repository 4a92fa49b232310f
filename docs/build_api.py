"""Writes `api.md` from the docstrings: `python docs/build_api.py`. A test holds it up to date."""

import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import keras

PAGE = Path(__file__).with_name("api.md")
PACKAGE = "keras_mixcal"
FOLDERS = (
    *("calibration", "callbacks", "data", "inference", "layers", "metrics", "models"),
    *("reporting", "robustness", "training", "experiments"),
)
# Keras documents the methods that its base classes have.
KERAS_BASES = (keras.Model, keras.metrics.Metric, keras.callbacks.Callback, keras.utils.PyDataset)
SECTION = re.compile(r"^(Args|Attributes|Raises|Returns|Example):\n((?:(?:    .*)?\n)+)", re.M)
EXAMPLE = re.compile(r"^>>> .*\n(?:.+\n)*", re.M)


def page() -> str:
    """Return the whole reference."""
    modules = [importlib.import_module(n) for n in (PACKAGE, *(f"{PACKAGE}.{f}" for f in FOLDERS))]
    links = ", ".join(f"[{m.__name__.split('.')[-1]}](#{_anchor(m)})" for m in modules)
    parts = ["# API reference", "`python docs/build_api.py` makes this page from the docstrings."]
    parts.append(f"Examples take `import keras, keras_mixcal as mixcal, numpy as np`.\n\n{links}")
    described: list[object] = []
    for module in modules:
        parts += [f"## `{module.__name__}`", _markdown(module)]
        for name in module.__all__:
            member = getattr(module, name)
            if (inspect.isclass(member) or inspect.isfunction(member)) and member not in described:
                described.append(member)
                parts += _entry(name, member)
    return "\n\n".join(filter(None, parts)) + "\n"


def _anchor(module: ModuleType) -> str:
    return module.__name__.replace(".", "")


def _entry(name: str, member: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if not (inspect.isclass(member) and issubclass(member, Exception)):
        call = textwrap.fill(f"{name}{_signature(member)}", 100, subsequent_indent="    ")
        yield f"```text\n{call}\n```"
    yield _markdown(member)
    for key, method in sorted(vars(member).items()) if inspect.isclass(member) else ():
        if key.startswith("_") or any(hasattr(base, key) for base in KERAS_BASES):
            continue
        if isinstance(method, property | functools.cached_property) and method.__doc__:
            yield f"**`.{key}`** {_markdown(method)}"
        elif inspect.isroutine(bound := getattr(member, key)) and callable(bound) and bound.__doc__:
            yield f"**`.{key}{_signature(bound)}`** {_markdown(bound)}"


def _signature(member: Callable[..., Any]) -> str:
    """Without annotations, and with functions by name, so that it is the same in every process."""
    signature = inspect.signature(member.__init__ if inspect.isclass(member) else member)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    shown = inspect.Signature([p for p in bare if p.name != "self"])
    return re.sub(r"<function ([\w.]+) at \w+>", r"\1", str(shown))


def _markdown(member: object) -> str:
    text = SECTION.sub(_section, inspect.cleandoc(member.__doc__ or "") + "\n")
    return EXAMPLE.sub(r"```pycon\n\g<0>```\n", text).strip()


def _section(match: re.Match[str]) -> str:
    title, body = match[1], textwrap.dedent(match[2])
    if title == "Example":
        return body
    items = re.sub(r"^(\S[^:\n]*): ", r"- `\1`: ", body, flags=re.M).replace("\n    ", "\n  ")
    return items if title == "Args" else f"{title}:\n\n{items}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
