"""Measures on a GPU, in calls that are each complete and take under nine minutes.

    python benchmarks/gpu.py speed --out DIR
    python benchmarks/gpu.py train mit-a cifar10.npz --out DIR

It runs on TensorFlow, or on JAX without it, and writes only `figures.json` and `logits.npz`.
Without a GPU it runs on the CPU, and its figures say so.
"""

import argparse
import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import training_speed
from turns import prepare_process

LONGEST_CALL = 480
_SCORING_SECONDS = 15  # to compile prediction, and to calibrate
_SAFETY = 0.93  # for epochs that are slower than the timed one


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
    for command, seconds in ((speed, 400), (training, 300)):
        command.add_argument("--seconds", type=int, default=seconds, help="for the whole call")
        command.add_argument("--out", type=Path, required=True)
    asked = parser.parse_args()
    if asked.seconds > LONGEST_CALL:
        parser.error(f"--seconds is at most {LONGEST_CALL}")
    asked.out.mkdir(parents=True, exist_ok=True)
    if any(asked.out.iterdir()):
        parser.error(f"{asked.out} is not empty")
    is_speed = asked.command == "speed"
    figures = training_speed.measure(asked, asked.seconds) if is_speed else train(asked, began)
    figures["seconds"] = time.monotonic() - began
    (asked.out / "figures.json").write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
