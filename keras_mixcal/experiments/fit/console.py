"""Says on stderr what is about to be done, and how far the work is."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import keras
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from keras_mixcal.data import Dataset
from keras_mixcal.data.summary import class_counts, parts_in_words
from keras_mixcal.experiments import machine
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.time_left import TimeLeft
from keras_mixcal.progress import progress_reported_to

_SHOWN_CLASSES = 24


def print_plan(plan: RunPlan) -> None:
    """Say on stderr what is about to be trained."""
    data, recipe = plan.dataset, plan.recipe
    options = "".join(f", {name} {value}" for name, value in plan.method_options.items())
    shape = "x".join(map(str, data.image_shape))
    lines = [
        f"Data:    {data.name}, {len(data.class_names)} classes of {shape} {data.kind.noun}: "
        f"{parts_in_words(data)}",
        *(f"         {sentence}" for sentence in data.reading),
    ]
    if data.train.names is not None or recipe.class_weight:
        lines += _counts_by_class(data)
    lines.append(f"Method:  {plan.settings.method_name}{options}")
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
        self._epoch = 0
        self._first_epoch: int | None = None

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._clock = TimeLeft(self._plan, self.params["epochs"], self.params["steps"])
        self._task = self._progress.add_task("", total=self.params["epochs"] * self.params["steps"])
        self._progress.start()

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self._epoch = epoch
        self._clock.begin_epoch()
        if self._first_epoch is None:
            self._first_epoch = epoch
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


class StageProgress:
    """Shows a bar for each stage in turn, and prints a line when one ends."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._started = 0.0

    def __call__(self, title: str, done: float, total: float) -> None:
        if not self._progress.task_ids:
            self._progress.add_task(title)
            self._progress.start()
            self._started = time.monotonic()
        (task,) = self._progress.task_ids
        self._progress.update(task, completed=done, total=total)
        if done >= total:
            self._progress.remove_task(task)
            self.say(f"  {title}: {time.monotonic() - self._started:.0f} s")

    def say(self, line: str) -> None:
        """Print a line above the bar."""
        self._progress.console.print(line)


@contextlib.contextmanager
def training_progress(plan: RunPlan) -> Iterator[keras.callbacks.Callback]:
    """Yield the callback for `fit`."""
    with _bars() as progress:
        yield _ProgressCallback(progress, plan)


@contextlib.contextmanager
def stage_progress() -> Iterator[StageProgress]:
    """Within the block, show a bar for each stage that the library reports."""
    with _bars() as bars, progress_reported_to(stages := StageProgress(bars)):
        yield stages


@contextlib.contextmanager
def _bars() -> Iterator[Progress]:
    """Yield the bars, and give the terminal back however the block ends."""
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.percentage:3.0f}%"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=300,
        disable=not console.is_terminal,
    )
    try:
        yield progress
    finally:
        if progress.live.is_started:
            progress.stop()
