"""Says on stderr what is about to be done, how far the work is, and how long it will take."""

import contextlib
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import keras
from rich.progress import Progress

from keras_mixcal.data import Dataset
from keras_mixcal.data.summary import class_counts, parts_in_words
from keras_mixcal.experiments import machine
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.stage_display import progress_bars
from keras_mixcal.experiments.stage_display import stage_progress as stage_progress

_SHOWN_CLASSES = 24
_PREDICTION_COST = 1 / 3  # of training on a row
EPOCH_OVERHEAD = 0.1  # seconds to start the batches again, and to write a small checkpoint
_COMPILES_AT_THE_END = 1.5  # copying, predicting and reporting, in first steps


def print_plan(plan: RunPlan) -> None:
    """Say on stderr what is about to be trained."""
    data, recipe = plan.dataset, plan.recipe
    options = "".join(f", {name} {value}" for name, value in plan.method_options.items())
    inputs = f"{'x'.join(map(str, data.image_shape))} {data.kind.noun}".lstrip()
    lines = [
        f"Data:    {data.name}, {len(data.class_names)} classes of {inputs}: "
        f"{parts_in_words(data)}",
        *(f"         {sentence}" for sentence in data.reading),
    ]
    if data.train.names is not None or recipe.class_weight:
        lines += _counts_by_class(data)
    if plan.chooses_method:
        options = ": plain training, λ-mixup and MIT are tried out of fold"
    lines.append(f"Method:  {plan.method}{options}")
    if plan.method_note:
        lines.append(f"         Chosen because {plan.method_note}")
    lines.append(f"Recipe:  {plan.recipe_name}: {recipe.in_words()}")
    if plan.recipe_note:
        lines.append(f"         Chosen because {plan.recipe_note}")
    print("\n".join(lines), file=sys.stderr)
    print_device(indent=9)
    print_data_remarks(plan)


def print_device(indent: int = 0) -> None:
    """Say on stderr what does the work, and warn of a GPU that does not."""
    print(" " * indent + f"Device: {machine.device_in_words()}", file=sys.stderr)
    if unused := machine.unused_gpu():
        print(f"Warning: {unused}", file=sys.stderr)


def print_data_remarks(plan: RunPlan) -> None:
    """Say on stderr what was left out of the data, and what is wrong with the rest."""
    for heading, remarks in (("Note:   ", plan.dataset.notes), ("Warning:", plan.warnings)):
        for remark in remarks:
            print(f"{heading} {remark}", file=sys.stderr)


def _counts_by_class(data: Dataset) -> list[str]:
    """Of many classes, the smallest are shown."""
    counts = class_counts(data)
    shown = sorted(counts.sum(axis=1).argsort(kind="stable")[:_SHOWN_CLASSES])
    rows = [("train", "val", "test", "class"), *((*counts[k], data.class_names[k]) for k in shown)]
    lines = ["      {:>8}{:>7}{:>7}  {}".format(*row) for row in rows]
    if more := len(counts) - len(shown):
        lines.append(f"{'':30}and {more:,} classes that are as large or larger")
    return lines


class _ProgressCallback(keras.callbacks.Callback):
    """Moves a bar with each step, and prints a line for each epoch, which a log file keeps."""

    async_safe = True

    def __init__(self, progress: Progress, plan: RunPlan) -> None:
        super().__init__()
        self._progress, self._plan = progress, plan
        self._has_begun = False

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._clock = TimeLeft(self._plan, self.params["epochs"], self.params["steps"])
        self._task = self._progress.add_task("", total=self.params["epochs"] * self.params["steps"])
        self._progress.start()

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self._epoch = epoch
        self._clock.begin_epoch()
        if not self._has_begun:
            self._has_begun = True
            self._progress.reset(self._task, completed=epoch * self.params["steps"])
            if epoch:
                self._progress.console.print(f"Resuming after epoch {epoch}.")
        self._progress.update(self._task, description=f"epoch {epoch + 1}/{self.params['epochs']}")

    def on_train_batch_end(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        self._clock.end_step(batch)
        self._progress.update(self._task, completed=self._epoch * self.params["steps"] + batch + 1)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        done, total = epoch + 1, self.params["epochs"]
        # A timer redraws the bar, and may not have fired since the epoch's last step.
        self._progress.update(self._task, completed=done * self.params["steps"], refresh=True)
        is_validated = not math.isnan(logs["val_accuracy"])
        seconds = self._clock.end_epoch(epoch, is_validated)
        if not is_validated:
            return
        left = "" if seconds is None else f"  {timedelta(seconds=round(seconds))} left"
        self._progress.console.print(
            f"epoch {done:>{len(str(total))}}/{total}  loss {logs['loss']:.3f}  val "
            f"acc {logs['val_accuracy']:.1%}, ECE {logs['val_ece']:.1%}, "
            f"calibrated {logs['val_calibrated_ece']:.1%}{left}"
        )

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        self._progress.remove_task(self._task)
        self._progress.stop()


@contextlib.contextmanager
def training_progress(plan: RunPlan) -> Iterator[keras.callbacks.Callback]:
    """Yield the callback for `fit`."""
    with progress_bars() as progress:
        yield _ProgressCallback(progress, plan)


class TimeLeft:
    """A clock for steps and epochs. The first of each also compiles, and is left out.

    Args:
        plan: Gives the sizes of the parts.
        epochs: Of the whole run.
        steps: In one epoch.
        clock: Gives the seconds.
    """

    def __init__(
        self, plan: RunPlan, epochs: int, steps: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._epochs, self._steps, self._clock = epochs, steps, clock
        self._every = plan.settings.validate_every or 1
        train, validation, test = map(len, plan.dataset.parts)
        self._validation_cost = _PREDICTION_COST * validation / train
        self._scoring_cost = _PREDICTION_COST * (validation + test) / train
        self._tracks_test = plan.settings.track_test
        self._first: tuple[float, float, float] | None = None
        self._later: dict[bool, list[float]] = {False: [], True: []}
        self.begin_epoch()

    def begin_epoch(self) -> None:
        """Start the clock."""
        self._began, self._step_ends = self._clock(), dict[int, float]()

    def end_step(self, step: int) -> None:
        """Note the time."""
        self._step_ends[step] = self._clock()

    def end_epoch(self, epoch: int, is_validated: bool) -> float | None:
        """Return the seconds until the report is written, or None while nothing tells."""
        now = self._clock()
        if self._first is None:
            self._first = self._of_first_epoch(now)
        else:
            self._later[is_validated].append(now - self._began)
        compiling, training, validating = self._first
        plain = statistics.fmean(self._later[False][-10:] or [0])
        validated = statistics.fmean(self._later[True][-10:] or [0])
        if self._tracks_test:
            training *= 1 + self._scoring_cost
        plain = plain or validated / (1 + self._validation_cost) or training
        if not plain:
            return None
        validated = validated or plain + validating
        left = range(epoch + 2, self._epochs + 1)
        validations = sum(number % self._every == 0 or number == self._epochs for number in left)
        end = _COMPILES_AT_THE_END * compiling + self._scoring_cost * plain
        return validations * validated + (len(left) - validations) * plain + end

    def _of_first_epoch(self, now: float) -> tuple[float, float, float]:
        """Return the time to compile, and the times of a later epoch's steps and validation."""
        ends = sorted(self._step_ends.items())
        # A short last batch may be compiled too.
        steady = ends[:-1] if len(ends) > 2 else ends
        if len(steady) < 2:
            return now - self._began, 0.0, 0.0
        (first, started), (last, ended) = steady[len(steady) // 4], steady[-1]
        a_step = (ended - started) / (last - first)
        training = a_step * self._steps
        compiling = max(ends[0][1] - self._began - a_step * (ends[0][0] + 1), 0.0)
        return (
            compiling,
            training,
            min(now - ends[-1][1], self._validation_cost * training + EPOCH_OVERHEAD),
        )
