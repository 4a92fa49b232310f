"""`config.json`: what a folder's command was asked, and the data and machine that it ran on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_mixcal.experiments.store import json_file, migration

NAME = "config.json"


def write(folder: Path, config: dict[str, Any]) -> None:
    """Write or replace a folder's `config.json`."""
    json_file.write(folder / NAME, config)


def read(target: Path) -> dict[str, Any]:
    """Return a folder's config in today's format. A `.keras` file has none, and gives `{}`."""
    if target.is_file():
        return {}
    return migration.upgraded_config(json_file.read(target / NAME))


def fitted_on(target: Path) -> Mapping[str, Any] | None:
    """Return what a run says of the data that its model was fitted on."""
    data = read(target).get("data", {})
    return data if "source" in data else None


def fit_command(target: Path) -> str:
    """Return the command that fits a run or a model again, as far as that is known."""
    config = read(target)
    if "recipe" not in config:
        return "mixcal-cli fit DATA"
    return str(config.get("short_command", config["command"]))


def facts_of(config: Mapping[str, Any]) -> dict[str, str]:
    """Return what a report shows of a config."""
    facts, data = {}, config.get("data", {})
    if "rows" in data:
        parts = ", ".join(f"{rows:,} {part}" for part, rows in data["rows"].items() if rows)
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
