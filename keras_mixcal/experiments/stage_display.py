"""Shows long stages on stderr: as bars on a terminal, and as a line now and then in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, Task, TextColumn, TimeRemainingColumn

from keras_mixcal.progress import SECONDS_BETWEEN_LINES, progress_reported_to


class StageDisplay:
    """Has a bar for each unfinished stage, and prints the time of each as it ends."""

    def __init__(self, bars: Progress, work: str | None) -> None:
        self._bars = bars
        self._work = work
        self._started = time.monotonic()
        self._unfinished: dict[str, Task] = {}  # the one that reported last comes last
        self._changing = threading.Lock()

    def report(self, stage: str, done: float, total: float) -> None:
        """Take a report of `report_progress`."""
        with self._changing:
            if stage not in self._unfinished:
                self._bars.add_task(stage)
                self._unfinished[stage] = self._bars.tasks[-1]
                self._bars.start()
            task = self._unfinished.pop(stage)
            self._bars.update(task.id, completed=done, total=total)
            if done < total:
                self._unfinished[stage] = task
            else:
                self._bars.remove_task(task.id)
                self._bars.console.print(f"  {stage}: {task.elapsed:.0f} s")

    def print_state(self) -> None:
        """Say what is going on, unless a bar shows it."""
        console = self._bars.console
        with self._changing:
            if self._unfinished and not console.is_terminal:
                stage, task = list(self._unfinished.items())[-1]
                console.print(f"  {stage}: {task.percentage:.0f}% after {task.elapsed:.0f} s")
            elif self._work and not self._unfinished:
                console.print(f"  {self._work}: {time.monotonic() - self._started:.0f} s so far")


@contextlib.contextmanager
def stage_progress(work: str | None = None) -> Iterator[Callable[[str], None]]:
    """Show each stage that the library reports, and yield a way to print above the bars.

    With a name for the whole `work`, the time between the stages is not silent either.
    """
    ended = threading.Event()

    def print_now_and_then() -> None:
        while not ended.wait(SECONDS_BETWEEN_LINES):
            display.print_state()

    with progress_bars() as bars:
        display = StageDisplay(bars, work)
        # A thread, because one step of a stage may take longer than the pause between lines.
        printer = threading.Thread(target=print_now_and_then, daemon=True)
        printer.start()
        try:
            with progress_reported_to(display.report):
                yield bars.console.print
        finally:
            ended.set()
            printer.join()


@contextlib.contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield the bars, and give the terminal back however the block ends."""
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.percentage:3.0f}%"),
        TimeRemainingColumn(),
        TextColumn("left"),
        SpinnerColumn("line"),
        console=console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=300,
        # rich would send answers that are meant for a file or a pipe to the terminal.
        redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
        disable=not console.is_terminal,
    )
    try:
        yield progress
    finally:
        if progress.live.is_started:
            progress.stop()
