"""Gives the speed and memory of training, as ratios from turns taken in one run.

    python benchmarks/training_speed.py

It uses the GPU if there is one. Backends that are not installed are left out, and so is the
comparison with PyTorch.
"""

import argparse
import importlib.util
import json
import math
import os
import statistics
import time
from pathlib import Path
from typing import Any

from turns import Contestant, Outcome, ask, race, started

BACKENDS = [name for name in ("tensorflow", "jax", "torch") if importlib.util.find_spec(name)]
DEFAULT_BACKEND = os.environ.get("KERAS_BACKEND") or BACKENDS[0]
TABLES = ("steps", "pytorch", "epoch", "recipes", "thorough")
OURS = "keras_contestants"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--methods", nargs="+", default=["erm", "mixup", "mit-a", "lambda"])
    parser.add_argument(
        "--backends", nargs="+", choices=BACKENDS, default=BACKENDS, help="to race with PyTorch"
    )
    parser.add_argument("--batch-size", type=int, default=128, help="an even number")
    parser.add_argument("--rows", type=int, default=45_000, help="in the whole epoch")
    parser.add_argument("--turns", type=int, default=7)


def measure(asked: argparse.Namespace, seconds: float = math.inf) -> dict[str, Any]:
    """Print each table, and return its figures. Each gets an equal share of `seconds`."""
    measures = {
        "steps": steps_table,
        "pytorch": pytorch_table,
        "epoch": epoch_table,
        "recipes": recipes_table,
        "thorough": thorough_table,
    }
    share, began, figures = seconds / len(asked.tables), time.monotonic(), {}
    for number, table in enumerate(asked.tables, 1):
        if time.monotonic() > began + seconds:  # compiling can outlast a share
            print(f"No time is left for the table {table}.")
            continue
        figures[table] = measures[table](asked, began + number * share)
    return figures


def steps_table(asked: argparse.Namespace, deadline: float) -> dict[str, Any]:
    contestants = {
        method: Contestant(
            OURS,
            "LibrarySteps",
            {"batch_size": asked.batch_size, "method": method},
            DEFAULT_BACKEND,
        )
        for method in ("stock", *asked.methods)
    }
    outcomes = race(contestants, asked.turns, deadline)
    stock = outcomes["stock"]
    print(f"A step of ResNet-18 over stock model.fit: {setting(stock.facts)}")
    figures = {}
    for name, own in outcomes.items():
        row = figures[name] = {
            "time": ratio(own, stock),
            "time_over_erm": ratio(own, outcomes["erm"]) if "erm" in outcomes else None,
            "memory": own.peak_bytes / stock.peak_bytes,
            **vars(own),
        }
        print(
            f"  {name:<8} time {shown(row['time'])}, over erm {shown(row['time_over_erm'])}, "
            f"peak memory {row['memory']:.2f} ({own.peak_bytes / 1e6:,.0f} MB)"
        )
    return figures


def pytorch_table(asked: argparse.Namespace, deadline: float) -> dict[str, Any]:
    if "torch" not in BACKENDS:
        print("PyTorch is not installed, so there is no comparison with it.")
        return {}
    size = {"batch_size": asked.batch_size}
    contestants = {name: Contestant(OURS, "ProgramSteps", size, name) for name in asked.backends}
    for name, tuned in (("PyTorch, paper", False), ("PyTorch, tuned", True)):
        contestants[name] = Contestant("pytorch_mit", "PyTorchMit", {**size, "tuned": tuned})
    outcomes = race(contestants, asked.turns, deadline)
    print("Images a second of MIT-A on ResNet-18:")
    figures = {}
    for name, own in outcomes.items():
        row = figures[name] = {
            "images_a_second": asked.batch_size / statistics.median(own.step_seconds),
            "over_paper": ratio(outcomes["PyTorch, paper"], own),
            "over_tuned": ratio(outcomes["PyTorch, tuned"], own),
            **vars(own),
        }
        print(
            f"  {name:<15}{row['images_a_second']:>9,.1f}, over paper {shown(row['over_paper'])}, "
            f"over tuned {shown(row['over_tuned'])};",
            "{device}, {precision}".format(**own.facts),
        )
    return figures


def epoch_table(asked: argparse.Namespace, deadline: float) -> dict[str, Any]:
    size = {"batch_size": asked.batch_size, "rows": asked.rows}
    with started(Contestant(OURS, "WholeEpoch", size, DEFAULT_BACKEND)) as pipe:
        found = ask(pipe, "measure")
    print(
        f"An epoch of {found['network']} over its bare steps: {setting(found['facts'])}\n"
        f"  {found['over_bare']:.3f}, and {found['with_validation']:.3f} with validation"
    )
    return dict(found)


def recipes_table(asked: argparse.Namespace, deadline: float) -> dict[str, Any]:
    size = {"batch_size": asked.batch_size}
    recipes = {
        "quick": {"recipe": "quick", "in_float32": True},
        "tuned": {"recipe": "tuned", "in_float32": True},
        "tuned, auto": {"recipe": "tuned", "in_float32": False},
    }
    contestants = {
        name: Contestant(OURS, "RecipeSteps", size | options, DEFAULT_BACKEND)
        for name, options in recipes.items()
    }
    outcomes = race(contestants, asked.turns, deadline)
    quick = outcomes["quick"]
    print(f"MIT-A under each recipe, over quick: {setting(quick.facts)}")
    figures = {}
    for name, own in outcomes.items():
        step = ratio(own, quick)
        run = step["median"] * own.facts["epochs"] / quick.facts["epochs"]
        figures[name] = {"step": step, "run": run, **vars(own)}
        print(f"  {name:<12} a step {shown(step)}, a run {run:.2f}; {own.facts['precision']}")
    return figures


def thorough_table(asked: argparse.Namespace, deadline: float) -> dict[str, Any]:
    shared = {"batch_size": asked.batch_size, "recipe": "thorough"}
    variants = {method: {"method": method} for method in ("erm", *asked.methods)}
    variants["erm, strong"] = {"method": "erm", "augment": "strong"}
    contestants = {
        name: Contestant(OURS, "RecipeSteps", shared | options, DEFAULT_BACKEND)
        for name, options in variants.items()
    }
    outcomes = race(contestants, asked.turns, deadline)
    print(f"A step of the recipe thorough, over erm: {setting(outcomes['erm'].facts)}")
    figures = {}
    for name, own in outcomes.items():
        figures[name] = {"step": ratio(own, outcomes["erm"]), **vars(own)}
        print(f"  {name:<12} {shown(figures[name]['step'])}")
    return figures


def ratio(first: Outcome, second: Outcome) -> dict[str, float]:
    """Of the two times within each turn."""
    ratios = [a / b for a, b in zip(first.step_seconds, second.step_seconds, strict=True)]
    return {"median": statistics.median(ratios), "low": min(ratios), "high": max(ratios)}


def shown(found: dict[str, float] | None) -> str:
    return "{median:.2f} ({low:.2f} to {high:.2f})".format(**found) if found else "unmeasured"


def setting(facts: dict[str, Any]) -> str:
    xla = ", XLA" if facts["jit_compile"] else ""
    return f"{facts['backend']}, {facts['device']}, {facts['precision']}{xla}; {facts['processor']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_arguments(parser)
    parser.add_argument("--json", type=Path, help="also write every turn's time here")
    asked = parser.parse_args()
    figures = measure(asked)
    if asked.json:
        asked.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
