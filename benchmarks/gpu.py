"""Measures on a GPU, in calls that each take under nine minutes.

    python benchmarks/gpu.py papers cifar100.npz --cifar10 NPZ --photos FOLDER --work WORK --out DIR
    python benchmarks/gpu.py train mit-a cifar10.npz --out DIR
    python benchmarks/gpu.py speed --out DIR
    python benchmarks/gpu.py transfer photos --out DIR

Repeat `papers` until it says that it is done: each call goes on from what WORK holds. It trains and
attacks the four methods, and then gives one call to each of the other three commands.
It runs on TensorFlow, or on JAX without it. DIR gets only `figures.json` and files of logits.
Without a GPU it runs on the CPU, and its figures say so.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import training_speed
from turns import prepare_process

LONGEST_CALL = 480
_SCORING_SECONDS = 15  # to compile prediction, and to calibrate
_SAFETY = 0.93  # for epochs that are slower than the timed one
# In the order of their worth. `halves` lets every method take one pass a step.
PAPER_METHODS = {"lambda": {}, "erm": {}, "mit-a": {"pairing": "halves"}, "mixup": {}}


class TimeIsUp(Exception):
    """The call has no time for its next step."""


def papers(asked: argparse.Namespace, began: float) -> dict[str, Any]:
    """Go on with the first part that is unfinished, and return the figures of all so far."""
    parts, kept = later_parts(asked), asked.work / "figures"
    kept.mkdir(parents=True, exist_ok=True)
    record = asked.work / "figures.json"  # what the next call goes on from
    figures = json.loads(record.read_text()) if record.exists() else {}

    def are_all_attacked() -> bool:
        return all("attacks" in figures.get("methods", {}).get(name, {}) for name in asked.methods)

    if not are_all_attacked():
        figures["methods"] = figures.get("methods", {}) | paper_methods(asked, began, kept)
    elif name := next((name for name in parts if name not in figures), None):
        # In a process of its own, since this one must leave the GPU's memory free.
        out = asked.work / name
        shutil.rmtree(out, ignore_errors=True)  # a killed call leaves a part
        subprocess.run([sys.executable, __file__, *map(str, parts[name]), "--out", out], check=True)
        figures[name] = json.loads((out / "figures.json").read_text())
        if (out / "logits.npz").exists():
            shutil.copy(out / "logits.npz", kept / f"{name}.npz")
    figures["done"] = are_all_attacked() and all(name in figures for name in parts)
    record.write_text(json.dumps(figures))
    shutil.copytree(kept, asked.out, dirs_exist_ok=True)
    print("It is done." if figures["done"] else "Call it again, with the same --work.")
    return figures


def later_parts(asked: argparse.Namespace) -> dict[str, list[Any]]:
    """Return the arguments of the commands that follow the methods, in the order of their worth."""

    def given(*names: str) -> list[str]:
        values = {name.replace("_", "-"): getattr(asked, name) for name in names}
        return [f"--{flag}={value}" for flag, value in values.items() if value is not None]

    parts: dict[str, list[Any]] = {}
    if asked.cifar10:
        sizes = given("model", "epochs", "batch_size")
        parts["five_minutes"] = ["train", "mit-a", asked.cifar10, *sizes]
    methods = ["--methods", *asked.methods]
    parts["step_cost"] = ["speed", "--tables", "steps", *methods, *given("batch_size", "turns")]
    if asked.photos:
        parts["transfer"] = ["transfer", asked.photos, *given("backbone")]
    return parts


def paper_methods(asked: argparse.Namespace, began: float, logits: Path) -> dict[str, Any]:
    """Train and attack each method in turn, and return the figures of all that are finished."""
    prepare_process(training_speed.DEFAULT_BACKEND)
    import keras
    import numpy as np

    from keras_mixcal import experiments
    from keras_mixcal.experiments import store
    from keras_mixcal.experiments.fit.run import planned

    has_worked = False

    def go_on(*_: Any) -> None:
        """Every call takes one step at least, which is an epoch or an attack."""
        nonlocal has_worked
        if has_worked and time.monotonic() > began + asked.seconds:
            raise TimeIsUp
        has_worked = True

    figures: dict[str, Any] = {}
    clock = keras.callbacks.LambdaCallback(on_epoch_begin=go_on)
    sizes = {name: getattr(asked, name) for name in ("model", "epochs", "batch_size")}
    with contextlib.suppress(TimeIsUp):
        for method in asked.methods:
            run, attacked = asked.work / method, asked.work / f"{method}-attacked"
            if not store.evidence.is_finished(run):
                flags = {"method": method, "recipe": "lambda-paper", "validate_every": 20}
                flags |= {**PAPER_METHODS[method], **sizes}
                settings = experiments.RunSettings.from_flags(asked.data, flags)
                experiments.execute_run(planned(settings, run, True), run, [clock], resume=True)
            found = {"config": store.config.read(run), "metrics": store.evidence.read_metrics(run)}
            figures[method] = found
            with np.load(run / store.predictions.NAME) as saved:
                kept = {key: saved[key] for key in saved if key.endswith(("_logits", "_labels"))}
            np.savez_compressed(logits / f"{method}.npz", **kept)
            if not store.evidence.is_finished(attacked):
                go_on()
                shutil.rmtree(attacked, ignore_errors=True)  # a killed call leaves a part
                attack = {"attack": "pgd", "queries": 0, "limit": asked.attacked_rows}
                experiments.evaluate_saved(
                    experiments.EvaluationSettings([run], **attack), attacked
                )
            found["attacks"] = store.evidence.read_metrics(attacked)["attacks"]
    return figures


def transfer(asked: argparse.Namespace, began: float) -> dict[str, Any]:
    """Run the recipe `transfer` with an empty cache, so that the call's seconds are all of it."""
    prepare_process(training_speed.DEFAULT_BACKEND)
    import keras_mixcal as mixcal
    from keras_mixcal.experiments import store

    with tempfile.TemporaryDirectory() as work:
        os.environ["MIXCAL_CACHE"] = f"{work}/cache"
        run = mixcal.fit(asked.photos, f"{work}/run", recipe="transfer", model=asked.backbone)
        return {"config": store.config.read(run.folder), "metrics": run.metrics}


def train(asked: argparse.Namespace, began: float) -> dict[str, Any]:
    """Train for as many epochs as fit before `asked.seconds` after `began`."""
    prepare_process(training_speed.DEFAULT_BACKEND)
    import numpy as np
    from keras_contestants import EpochClock

    from keras_mixcal.calibration.predictions import Predictions
    from keras_mixcal.calibration.scoring import calibrate_and_score
    from keras_mixcal.experiments import RunSettings, plan_run, store
    from keras_mixcal.experiments.fit import speed_choices, training_loop
    from keras_mixcal.serving.logits_reader import LogitsReader

    settings = RunSettings(
        asked.data,
        asked.method,
        "quick",
        asked.model,
        batch_size=asked.batch_size,
        learning_rate=asked.learning_rate,
        precision=speed_choices.choose_precision(speed_choices.SHORT_RUN),
        validate_every=10**6,
    )
    plan = plan_run(settings)

    def over(epochs: int) -> Any:
        return replace(plan, recipe=replace(plan.recipe, epochs=epochs))

    def trained(epochs: int, clock: EpochClock) -> Any:
        model = training_loop.compiled_model(over(epochs))
        training_loop.train(over(epochs), model, store.checkpoint.FinishedEpochs(), None, [clock])
        return model

    clock, epochs = EpochClock(), asked.epochs
    if epochs is None:
        # The schedule is a constant of the compiled step, so the real run compiles again.
        started = time.monotonic()
        trained(3, clock)
        an_epoch = clock.seconds[1]  # the first compiles, and the last is validated
        set_up = time.monotonic() - started - 3 * an_epoch
        left = began + asked.seconds - time.monotonic() - set_up - _SCORING_SECONDS
        epochs = min(int(_SAFETY * left / an_epoch), asked.most_epochs)
        if epochs < 1:
            sys.exit(f"An epoch takes {an_epoch:.0f} s, and none fits. Raise --seconds.")
        print(f"{epochs} epochs of {an_epoch:.2f} s", flush=True)
    model = trained(epochs, clock)

    data = plan.dataset
    reader = LogitsReader(model, data.test.images[:1], from_logits=True, own_weights=False)
    test, validation = (
        Predictions.of(*reader.read(rows.batches())) for rows in (data.test, data.validation)
    )
    np.savez(
        asked.out / "logits.npz",
        val_logits=validation.logits,
        val_labels=validation.labels,
        test_logits=test.logits,
        test_labels=test.labels,
    )
    metrics = calibrate_and_score(test, validation).metrics
    print("accuracy {accuracy:.2%}, calibrated ECE {calibrated_ece:.2%}".format(**metrics["test"]))
    config = over(epochs).config()
    return {
        "config": {**config, **speed_choices.speed_settings_of(model)},
        "metrics": metrics,
        "epoch_seconds": clock.seconds,
    }


def main() -> None:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(dest="command", required=True)
    speed = commands.add_parser("speed", help="the tables of training_speed.py")
    training_speed.add_arguments(speed)
    training = commands.add_parser("train", help="one method, on a schedule that fits the time")
    training.add_argument("method")
    training.add_argument("data", help="as for `mixcal-cli fit`; without TensorFlow, an .npz")
    training.add_argument("--model", default="resnet18")
    training.add_argument("--batch-size", type=int, default=512)
    training.add_argument("--learning-rate", type=float, default=0.3)
    training.add_argument("--epochs", type=int, help="so many, however long they take")
    training.add_argument("--most-epochs", type=int, default=350)
    frozen = commands.add_parser("transfer", help="the recipe transfer, on a folder of photos")
    frozen.add_argument("photos")
    full = commands.add_parser("papers", help="the λ-mixup paper's schedule and PGD, then the rest")
    full.add_argument("data", help="as for `train`")
    full.add_argument("--cifar10", help="the data for `train`, which is left out without it")
    full.add_argument("--photos", help="the data for `transfer`, which is left out without it")
    full.add_argument("--turns", type=int, help="for `speed`")
    for command in (frozen, full):
        command.add_argument("--backbone", help="for `transfer`: a folder, if no hub is reached")
    full.add_argument("--work", type=Path, required=True, help="where the runs are kept")
    full.add_argument("--methods", nargs="+", choices=PAPER_METHODS, default=list(PAPER_METHODS))
    full.add_argument("--attacked-rows", type=int, default=2000)
    for flag, kind in (("--model", str), ("--epochs", int), ("--batch-size", int)):
        full.add_argument(flag, type=kind, help="in place of the paper's")
    for command, seconds in ((speed, 400), (training, 300), (full, 420)):
        command.add_argument("--seconds", type=int, default=seconds, help="for the whole call")
    for command in (speed, training, frozen, full):
        command.add_argument("--out", type=Path, required=True)
    asked = parser.parse_args()
    if vars(asked).get("seconds", 0) > LONGEST_CALL:
        parser.error(f"--seconds is at most {LONGEST_CALL}")
    asked.out.mkdir(parents=True, exist_ok=True)
    if asked.command != "papers" and any(asked.out.iterdir()):
        parser.error(f"{asked.out} is not empty")
    if asked.command == "speed":
        figures = training_speed.measure(asked, asked.seconds)
    else:
        measures = {"train": train, "transfer": transfer, "papers": papers}
        figures = measures[asked.command](asked, began)
    figures["seconds"] = time.monotonic() - began
    (asked.out / "figures.json").write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
