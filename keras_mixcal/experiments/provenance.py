"""Records how a result came about, and says it in a report's words."""

import csv
import hashlib
import io
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def command_line(command: str, arguments: Iterable[Any], flags: Mapping[str, Any]) -> str:
    """Return a call of `mixcal-cli`, without the flags that are None or False."""
    words = ["mixcal-cli", command, *arguments]
    for name, value in flags.items():
        if value is not None and value is not False:
            values = () if value is True else value if isinstance(value, tuple) else (value,)
            words += [f"--{name.replace('_', '-')}", *values]
    return shlex.join(map(str, words))


def flag_words(name: str, value: Any) -> list[str]:
    """Return the words of a command line that give an argument this value."""
    if name == "from_logits":
        return ["--outputs", "logits" if value else "probs"]
    value = class_order_flag(value) if isinstance(value, list) else value
    values = () if value is True else value if isinstance(value, tuple) else (value,)
    return [f"--{name.removeprefix('num_').replace('_', '-')}", *map(str, values)]


def outputs_flag(from_logits: bool | None) -> str | None:
    """Return the value of `--outputs` that stands for `from_logits`."""
    return None if from_logits is None else "logits" if from_logits else "probs"


def class_order_flag(names: Iterable[str] | None) -> str | None:
    """Return the value of `--class-order`, with quotes around a name that holds a comma."""
    if names is None:
        return None
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(names)
    return text.getvalue()


def sha256_of(path: Path) -> str:
    """Return the digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def facts_of(config: Mapping[str, Any]) -> dict[str, str]:
    """Return what a report shows of a `config.json`."""
    facts, data = {}, config.get("data", {})
    if "rows" in data:
        parts = ", ".join(f"{rows:,} {part}" for part, rows in data["rows"].items())
        facts["Data"] = f"{data['name']}: {parts} rows"
    if data.get("reading"):
        facts["Read as"] = " ".join(data["reading"])
    if "sha256" in data:
        facts["SHA-256"] = data["sha256"]
    if "recipe" in config:
        facts["Trained on"] = (
            f"{config['backend']}, {config['device'].upper()}, {config['dtype_policy']}; "
            f"{config['processor']}, {config['cores']} cores"
        )
    if "versions" in config:
        facts["Versions"] = ", ".join(f"{name} {v}" for name, v in config["versions"].items())
    return facts | config.get("reading", {})
