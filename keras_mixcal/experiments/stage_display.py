"""Shows long stages on stderr: as bars on a terminal, and as a line now and then in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

from keras_mixcal.progress import SECONDS_BETWEEN_LINES, progress_reported_to


class StageDisplay:
    """Has a bar for each unfinished stage, and prints the time of each as it ends."""

    def __init__(self, bars: Progress, work: str | None) -> None:
        self._bars = bars
        self._work = work
        self._started = time.monotonic()
        self._unfinished: dict[str, tuple[TaskID, float]] = {}  # each one's bar, and its start
        self._latest: dict[str, float] = {}  # the share that is done; the last report comes last
        self._changing = threading.Lock()

    def report(self, stage: str, done: float, total: float) -> None:
        """Take a report of `report_progress`."""
        with self._changing:
            if stage not in self._unfinished:
                self._unfinished[stage] = self._bars.add_task(stage), time.monotonic()
                self._bars.start()
            task, started = self._unfinished[stage]
            self._bars.update(task, completed=done, total=total)
            self._latest.pop(stage, None)
            if done < total:
                self._latest[stage] = done / total
                return
            self._bars.remove_task(task)
            del self._unfinished[stage]
            self._bars.console.print(f"  {stage}: {time.monotonic() - started:.0f} s")

    def print_state(self) -> None:
        """Say what is going on, unless a bar shows it."""
        console = self._bars.console
        with self._changing:
            if self._latest and not console.is_terminal:
                stage, share = list(self._latest.items())[-1]
                seconds = time.monotonic() - self._unfinished[stage][1]
                console.print(f"  {stage}: {share:.0%} after {seconds:.0f} s")
            elif self._work and not self._latest:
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
